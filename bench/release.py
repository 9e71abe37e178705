#!/usr/bin/env python3
"""Runs `pico bench` against this build and another, such as the last release, in turn, and prints the median ratio."""

import json
import os
from statistics import median

import script
from script import header, positive, program, progress, row
from servers import output_of, pico_node

LOAD = ["--http2", "-b", "256", "--streams", "1000", "-w", "256", "-d", "3", "--warmup", "1", "--no-read", "--keep"]


def appends_per_second(server: str, client: str, store: str) -> float:
    os.sync()
    with pico_node(server, store) as node:
        report = output_of([client, "bench", "--endpoint", f"{node.url}/_pico", *LOAD, "--output", "json"])
    return float(json.loads(report)["write"]["records_per_sec"])


def main() -> None:
    flags = script.parser(__doc__)
    flags.add_argument("other", type=program, help="the binary to compare with")
    flags.add_argument("--rounds", type=positive, default=10)
    args = flags.parse_args()
    pairs = []
    for number in range(args.rounds):
        order = [args.pico, args.other] if number % 2 else [args.other, args.pico]
        rates = {server: appends_per_second(server, args.pico, args.store) for server in order}
        pairs.append((rates[args.other], rates[args.pico]))
        progress(f"round {number + 1}: {rates[args.other]:,.0f} for the other, {rates[args.pico]:,.0f} for this")
    ratios = [this / other for other, this in pairs]
    header("The other, appends/s", "This build", "Ratio", "Lowest", "Highest")
    others, these = zip(*pairs, strict=True)
    row(median(others), median(these), median(ratios), min(ratios), max(ratios))


if __name__ == "__main__":
    script.run(main)
