#!/usr/bin/env python3
"""Runs `pico bench` against a node with auth off and one with auth on, in turn, and prints the median ratio."""

import json
import os
from statistics import median

import script
from script import header, positive, progress, row
from servers import output_of, pico_node

LOAD = ["--http2", "-b", "256", "--streams", "1000", "-w", "256", "-d", "4", "--warmup", "1", "--no-read", "--keep"]


def appends_per_second(pico: str, token: str | None) -> float:
    os.sync()
    with pico_node(pico, flags=["--auth=required", f"--auth-bootstrap-token={token}"] if token else []) as node:
        connection = ["--endpoint", f"{node.url}/_pico", *([f"--token={token}"] if token else [])]
        report = output_of([pico, "bench", *connection, *LOAD, "--output", "json"])
    return float(json.loads(report)["write"]["records_per_sec"])


def main() -> None:
    flags = script.parser(__doc__, store=False)
    flags.add_argument("--rounds", type=positive, default=8)
    args = flags.parse_args()
    token, pairs = output_of([args.pico, "admin", "tokens", "generate"]).strip(), []
    for number in range(args.rounds):
        rates = {side: appends_per_second(args.pico, side) for side in ([token, None] if number % 2 else [None, token])}
        pairs.append((rates[None], rates[token]))
        progress(f"round {number + 1}: {rates[None]:,.0f} off, {rates[token]:,.0f} on")
    ratios = [on / off for off, on in pairs]
    header("Auth off, appends/s", "Auth on", "Ratio", "Lowest", "Highest")
    row(median(off for off, _ in pairs), median(on for _, on in pairs), median(ratios), min(ratios), max(ratios))


if __name__ == "__main__":
    script.run(main)
