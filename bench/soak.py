#!/usr/bin/env python3
"""Shows whether a node levels off under steady appends, expiry and deletion; or how it takes overload.

Flags after `--` go to the node. Its purge deadline is 8 minutes unless they set another, and that also caps
the checkpoint interval and the grace before collection at 30 s.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from queue import SimpleQueue
from threading import Event

import load
import script
from load import Load
from script import header, positive, progress, row
from servers import MIB, Client, Failure, Node, child, pico_node

RECORD_BYTES = 256
RETENTION_SECONDS = 180
NODE_DEFAULTS = {"PICO_PURGE_DEADLINE_SEC": "480", "PICO_GC_GRACE_SEC": "120"}
LIFE_SECONDS = 60
CHURN_THREADS, CHURN_RATE = 4, 25
PROBE_RATE = 20

OVERLOAD_SECONDS = 10
UNLIMITED_RATE = 10**9
# A closed loop that finds the capacity, and the connections over which twice that is then offered.
OVERLOADS = [(Load(1_000, 256, 256), 8_192), (Load(16, 32, 256 << 10), 2_048)]

Step = Callable[[Client, int], None]


def repeat(node: Node, rate: float, step: Step, stop: Event) -> None:
    """Takes `rate` steps a second, and catches up after a stall. A failure stops the whole run."""
    began = time.monotonic()
    try:
        with node.client() as client:
            for number in count():
                if stop.wait(began + number / rate - time.monotonic()):
                    return
                step(client, number)
    finally:
        stop.set()


def churn(thread: int, steps: SimpleQueue[int]) -> Step:
    """Each step creates a stream that will expire and one to delete, and deletes one that has had its time."""

    def step(client: Client, number: int) -> None:
        ttl = {"Stream-TTL": str(LIFE_SECONDS)}
        client.call("PUT", f"/expiring/{thread}/{number}", [201], os.urandom(RECORD_BYTES), ttl)
        client.call("PUT", f"/deleted/{thread}/{number}", [201], os.urandom(RECORD_BYTES))
        if (old := number - LIFE_SECONDS * CHURN_RATE) >= 0:
            client.call("DELETE", f"/deleted/{thread}/{old}", [204])
        steps.put(1)

    return step


def probe(latencies_ms: SimpleQueue[float]) -> Step:
    """Latency counts from when an append was due, so a stall is charged for all that it held up."""
    began = time.monotonic()

    def step(client: Client, number: int) -> None:
        client.call("POST", "/probe", [200, 204], os.urandom(RECORD_BYTES))
        latencies_ms.put((time.monotonic() - began - number / PROBE_RATE) * 1000)

    return step


def watch(node: Node, args: argparse.Namespace, check_load: Callable[[], None]) -> None:
    stop, steps, latencies_ms = Event(), SimpleQueue[int](), SimpleQueue[float]()
    with node.client() as client:
        client.call("PUT", "/probe", [201], headers={"Stream-Retention-Ms": str(RETENTION_SECONDS * 1000)})
    sizes = ["Resident MiB", "Streams", "Extent rows", "SQL MiB", "Objects", "Bucket MiB"]
    header("Minute", *sizes, "Appends/s", "Creates/s", "Probe p99, ms")
    with ThreadPoolExecutor(CHURN_THREADS + 1) as pool:
        tasks = [pool.submit(repeat, node, PROBE_RATE, probe(latencies_ms), stop)]
        tasks += [pool.submit(repeat, node, CHURN_RATE, churn(thread, steps), stop) for thread in range(CHURN_THREADS)]
        try:
            began = since = time.monotonic()
            before = node.metric("appended_records_total")
            for due in range(args.every, int(args.minutes * 60) + 1, args.every):
                if stop.wait(began + due - time.monotonic()):
                    break
                check_load()
                now, appended = time.monotonic(), node.metric("appended_records_total")
                creates = 2 * sum(steps.get() for _ in range(steps.qsize()))
                times = sorted(latencies_ms.get() for _ in range(latencies_ms.qsize()))
                files = node.bucket_sizes()
                row(
                    f"{due / 60:.3g}",
                    node.resident_mib(),
                    node.catalog.number("SELECT count(*) FROM stream"),
                    node.catalog.number("SELECT count(*) FROM extent"),
                    node.catalog.size_bytes() / MIB,
                    len(files),
                    sum(files) / MIB,
                    (appended - before) / (now - since),
                    creates / (now - since),
                    times[len(times) * 99 // 100] if times else "No answer",
                )
                since, before = now, appended
        finally:
            stop.set()
    node.check_alive()
    for task in tasks:
        task.result()


def soak(args: argparse.Namespace) -> None:
    with pico_node(args.pico, args.store, args.node_flags, NODE_DEFAULTS) as node:
        command = [args.pico, "bench", "--endpoint", f"{node.url}/_pico", "--http2", "--no-read", "--keep"]
        command += ["--streams", str(args.streams), "--retention-sec", str(RETENTION_SECONDS), "-w", "256"]
        command += ["-b", str(RECORD_BYTES), "-t", f"{args.rate * RECORD_BYTES / MIB:f}"]
        command += ["-d", str(args.minutes * 60 + 3600), "--interval", "0", "--output", "json"]
        with child(command) as bench:

            def check_load() -> None:
                node.check_alive()
                if bench.poll() is not None:
                    raise Failure(f"pico bench exited early, with {bench.returncode}")

            progress(f"creating {args.streams:,} streams")
            while not node.metric("appended_records_total"):
                check_load()
                time.sleep(0.5)
            progress(f"soaking for {args.minutes:g} minutes")
            watch(node, args, check_load)
            bench.terminate()
            report, _ = bench.communicate(timeout=120)
            if bench.returncode:
                raise Failure(f"pico bench exited with {bench.returncode}")
        write = json.loads(report)["write"]
        header("Whole run: appends/s", "p50, ms", "p99, ms", "Longest, ms", "Peak MiB")
        row(write["records_per_sec"], write["p50_ms"], write["p99_ms"], write["max_ms"], node.peak_mib())


def overload(args: argparse.Namespace) -> None:
    """Once every connection waits for an answer the load can send no faster: that is the node pushing back."""
    rates = ["Offered/s", "Answered/s", "Stored/s", "Of capacity"]
    header("Record bytes", "Connections", *rates, "p50, ms", "p99, ms", "Refusals", "Socket errors", "Peak MiB")
    for shape, connections in OVERLOADS:
        with pico_node(args.pico, args.store, args.node_flags) as node:
            load.create(node, shape.streams)
            progress(f"{shape.record_bytes:,}-byte appends: finding the capacity")
            # The same mode for both runs, so that wrk takes the same share of the cores.
            capacity = load.offer(node, shape, OVERLOAD_SECONDS, UNLIMITED_RATE)
            if capacity.refused or capacity.lost or not capacity.answers:
                raise Failure(f"the closed loop failed: {capacity}")
            runs = [(shape, "Closed loop", capacity, node.peak_mib())]
            progress(f"offering {2 * capacity.rate:,.0f} a second")
            flood = Load(shape.streams, connections, shape.record_bytes)
            outcome = load.offer(node, flood, OVERLOAD_SECONDS, 2 * capacity.rate)
            runs.append((flood, f"{2 * capacity.rate:,.0f}", outcome, node.peak_mib()))
        for sent, offered, got, peak_mib in runs:
            refusals = ", ".join(f"{times:,} × {status}" for status, times in sorted(got.statuses.items()))
            speeds = [got.answers / got.seconds, got.rate, got.rate / capacity.rate]
            latency = [got.p50_ms, got.p99_ms]
            row(sent.record_bytes, sent.connections, offered, *speeds, *latency, refusals or "None", got.lost, peak_mib)


def main() -> None:
    flags = script.parser(__doc__)
    flags.add_argument("--minutes", type=float, default=30)
    flags.add_argument("--streams", type=positive, default=50_000)
    flags.add_argument("--rate", type=positive, default=5_000, help="appends a second")
    flags.add_argument("--every", type=positive, default=120, metavar="SECONDS", help="time between rows")
    flags.add_argument("--overload", action="store_true", help="offer twice the node's capacity instead")
    flags.add_argument("node_flags", nargs="*", metavar="-- FLAG")
    args = flags.parse_args()
    if args.overload:
        overload(args)
    elif args.minutes * 60 < args.every:
        flags.error("--every is longer than --minutes")
    else:
        soak(args)


if __name__ == "__main__":
    script.run(main)
