#!/usr/bin/env python3
"""Runs pico and Electric's Durable Streams server in turn, under the same loads.

Each run has a fresh server and folder. Figures are medians over the rounds, and a ratio is the median of
each round's pico / Electric. CPU and memory are the server's own, from when it is ready. The picture shows
how many times better pico did, so for a latency it has the inverse ratio. Other flags are passed on to `pico serve`.
"""

import argparse
import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import fanout
import load
import picture
import script
from load import Load
from script import header, positive, progress, row
from servers import MIB, Failure, Server, electric, pico_node

LOADS = {
    "single": Load(streams=1, connections=1, record_bytes=256),
    "small": Load(streams=1_000, connections=256, record_bytes=256),
    "empty": Load(streams=1_000, connections=256, record_bytes=0),
    "wide": Load(streams=10_000, connections=256, record_bytes=256),
    "large": Load(streams=16, connections=32, record_bytes=256 << 10),
    "replay": Load(streams=256, connections=16, record_bytes=64 << 10),
    "huge": Load(streams=100_000, connections=256, record_bytes=256),
}
SCENARIOS = [*LOADS, "creates", "fanout", "readers"]
PICTURED = {
    "single": "One writer",
    "small": "1,000 streams",
    "empty": "Reading empty streams",
    "wide": "10,000 streams",
    "large": "256 KiB records",
    "replay": "Replay",
    "huge": "100,000 streams",
    "creates": "Creates",
    "fanout": "p99 to 1,000 SSE readers",
}
READS = ("empty", "replay")
IN_MIB = ("large", "replay")
FANOUT_READERS = 1_000
IDLE_READERS = 10_000


@dataclass(frozen=True)
class Figures:
    rate: float
    p99_ms: float | None
    cpu_us: float
    peak_mib: float


def measure(server: Server, scenario: str, args: argparse.Namespace) -> Figures:
    server.forget_peak()  # Electric's server takes far more memory while it starts than it keeps.
    if scenario in LOADS:
        shape = LOADS[scenario]
        load.create(server, shape.streams, shape.record_bytes if scenario == "replay" else 0)
    cpu_before = server.cpu_seconds()
    if scenario == "creates":
        count = LOADS["wide"].streams
        rate, p99_ms = count / load.create(server, count), None
    elif scenario == "fanout":
        with fanout.readers(server, FANOUT_READERS) as readers:
            cpu_before, times = server.cpu_seconds(), fanout.steadily(server, readers, args.seconds)
        count, rate, p99_ms = len(times), len(times) / args.seconds, sorted(times)[len(times) * 99 // 100]
    else:
        outcome = load.saturate(server, "read" if scenario in READS else "append", shape, args.seconds)
        count, p99_ms = outcome.answers, outcome.p99_ms
        rate = outcome.rate * (shape.record_bytes / MIB if scenario in IN_MIB else 1)
    return Figures(rate, p99_ms, (server.cpu_seconds() - cpu_before) * 1e6 / count, server.peak_mib())


def compare(
    scenario: str, sides: dict[str, Callable[[], AbstractContextManager[Server]]], args: argparse.Namespace
) -> tuple[dict[str, list[Figures]], dict[str, str]]:
    """Each side's figures by round, or else why it failed. The sides take turns to go first."""
    figures: dict[str, list[Figures]] = defaultdict(list)
    failures: dict[str, str] = {}
    for number in range(args.rounds):
        for side in reversed(sides) if number % 2 else sides:
            if side in failures:
                continue
            os.sync()
            try:
                with sides[side]() as server:
                    figures[side].append(measure(server, scenario, args))
                progress(f"{scenario}, round {number + 1}, {side}: {figures[side][-1].rate:,.0f} {unit(scenario)}")
            except Failure as failure:
                failures[side] = str(failure)
                figures.pop(side, None)
                progress(f"{scenario}, {side} failed: {failure}")
    return figures, failures


def unit(scenario: str) -> str:
    others = {"creates": "creates/s", "fanout": "deliveries/s", "empty": "reads/s"}
    return "MiB/s" if scenario in IN_MIB else others.get(scenario, "appends/s")


def by_round(ours: list[Figures], theirs: list[Figures], field: str) -> list[float]:
    return [getattr(a, field) / getattr(b, field) for a, b in zip(ours, theirs, strict=True)]


def ratio(ours: list[Figures], theirs: list[Figures], field: str) -> str:
    ratios = by_round(ours, theirs, field)
    return f"{picture.median_ratio(ratios):.2f} × ({min(ratios):.2f} to {max(ratios):.2f})"


def advantage(scenario: str, figures: dict[str, list[Figures]]) -> list[float]:
    """How many times better pico did in each round."""
    if scenario == "fanout":
        return by_round(figures["Electric"], figures["pico"], "p99_ms")
    return by_round(figures["pico"], figures["Electric"], "rate")


def show(scenario: str, side: str, rounds: list[Figures], comparison: str) -> None:
    p99s = [figures.p99_ms for figures in rounds if figures.p99_ms is not None]
    row(
        f"`{scenario}`",
        side,
        f"{median(figures.rate for figures in rounds):,.0f} {unit(scenario)}",
        median(p99s) if p99s else None,
        median(figures.cpu_us for figures in rounds),
        median(figures.peak_mib for figures in rounds),
        comparison,
    )


def kib_per_reader(start: Callable[[], AbstractContextManager[Server]]) -> float:
    """The node's growth for each SSE reader, once all have had some appends. Socket buffers are not counted."""
    with start() as node:
        before = node.resident_mib()
        with fanout.readers(node, IDLE_READERS) as readers:
            fanout.steadily(node, readers, 1)
            growth = (node.resident_mib() - before) * 1024 / IDLE_READERS
    progress(f"readers: {growth:.1f} KiB each")
    return growth


def main() -> None:
    flags = script.parser(__doc__)
    flags.add_argument("--peer", default="durable-streams-server", metavar="PATH", help="default: %(default)s")
    flags.add_argument("--no-peer", action="store_true", help="run pico alone")
    flags.add_argument("--rounds", type=positive, default=3)
    flags.add_argument("--seconds", type=positive, default=10)
    flags.add_argument("--only", default=",".join(SCENARIOS), metavar="A,B", help="of %(default)s")
    flags.add_argument("--picture", type=Path, metavar="FILE", help="draw the ratios there, as SVG")
    args, node_flags = script.with_node_flags(flags)
    if args.picture and args.no_peer:
        flags.error("--picture needs both servers")
    if args.picture and not args.picture.parent.is_dir():
        flags.error(f"there is no folder {args.picture.parent}")
    if unknown := set(args.only.split(",")) - set(SCENARIOS):
        flags.error(f"no such scenario: {', '.join(sorted(unknown))}")
    chosen = [scenario for scenario in SCENARIOS if scenario in args.only.split(",")]
    ours = partial(pico_node, args.pico, args.store, node_flags)
    sides: dict[str, Callable[[], AbstractContextManager[Server]]] = {"pico": ours}
    if not args.no_peer:
        sides["Electric"] = partial(electric, script.program(args.peer))

    results = {scenario: compare(scenario, sides, args) for scenario in chosen if scenario != "readers"}
    if results:
        header("Scenario", "Server", "Rate", "p99, ms", "CPU, µs each", "Peak MiB", "Ratio (range)")
    for scenario, (figures, failures) in results.items():
        ratios = []
        if len(figures) == 2:
            field, label = ("p99_ms", "Electric's p99") if scenario == "fanout" else ("rate", "Electric")
            ratios.append(f"{ratio(figures['pico'], figures['Electric'], field)} {label}")
        if scenario == "huge" and "pico" in figures and "small" in results and "pico" in results["small"][0]:
            ratios.append(f"{ratio(figures['pico'], results['small'][0]['pico'], 'rate')} `small`")
        for side in sides:
            if side in failures:
                row(f"`{scenario}`", side, f"Failed: {failures[side]}", None, None, None, None)
            else:
                show(scenario, side, figures[side], "; ".join(ratios) if side == "pico" else "")
    if "readers" in chosen:
        growth = median(kib_per_reader(ours) for _ in range(args.rounds))
        header("SSE readers of one stream", "Resident KiB each")
        row(IDLE_READERS, growth)

    failed = {(scenario, side) for scenario, (_, failures) in results.items() for side in failures}
    if unexpected := sorted(failed - {("huge", "Electric")}):
        raise Failure(", ".join(f"{side} failed {scenario}" for scenario, side in unexpected))
    if args.picture:
        rows = {PICTURED[name]: advantage(name, figures) for name, (figures, _) in results.items() if len(figures) == 2}
        if not rows:
            raise Failure("no scenario ran on both servers, so there is nothing to draw")
        args.picture.write_text(picture.draw(rows), encoding="utf-8")


if __name__ == "__main__":
    script.run(main)
