#!/usr/bin/env python3
"""Times a lone writer's small appends: on a quiet node, beside very large appends, and beside a cold replay.

A replay reads a stream that is several times the node's caches, over and over. Each pass begins by dropping the
bucket's files from the system's page cache. Other flags are passed on to `pico serve`.
"""

import os
import struct
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

import script
from patient import PATIENCE_SECONDS, Timings, keep_appending
from script import header, positive, row
from servers import MIB, Failure, Node, pico_node

SMALL_BYTES = 256
REST_SECONDS = 0.002
LARGE_MIB = 16
LARGE_WRITERS = 16
REPLAY_MIB = 512
REPLAY_RECORD_BYTES = 64 << 10
REPLAY_RECORDS = REPLAY_MIB * MIB // REPLAY_RECORD_BYTES
BATCH_RECORDS = 4
REPLAY_READERS = (1, 8)

T = TypeVar("T")


def create(node: Node, name: str) -> str:
    with node.client() as client:
        client.call("PUT", f"/_pico/{name}", [201])
    return f"/_pico/{name}"


def beside(node: Node, neighbours: Sequence[Callable[[], T]], seconds: float) -> tuple[Timings, list[T]]:
    """The small writer has a process to itself, so that it never waits for Python's lock."""
    with ProcessPoolExecutor(1) as process, ThreadPoolExecutor(len(neighbours)) as threads:
        small = process.submit(keep_appending, node.port, "/_pico/small", bytes(SMALL_BYTES), seconds, REST_SECONDS)
        others = [threads.submit(neighbour) for neighbour in neighbours]
        return small.result(), [other.result() for other in others]


def show(case: str, small: Timings, ratio: str = "", neighbours: str = "") -> None:
    row(case, len(small.ms), small.percentile(50), small.percentile(99), max(small.ms), ratio, neighbours)


def large_appends(node: Node, seconds: int) -> None:
    record = os.urandom(LARGE_MIB * MIB)
    alone_ms = keep_appending(node.port, create(node, "alone"), record, 2, 0.1).percentile(50)
    paths = [create(node, f"large/{number}") for number in range(LARGE_WRITERS)]
    began = time.monotonic()
    small, each = beside(node, [partial(keep_appending, node.port, path, record, seconds) for path in paths], seconds)
    large = Timings([ms for timings in each for ms in timings.ms], sum(timings.retries for timings in each))
    show(
        f"{LARGE_WRITERS} writers of {LARGE_MIB} MiB",
        small,
        f"{small.percentile(99) / alone_ms:.2f} × a large append alone",
        f"{len(large.ms) * LARGE_MIB / (time.monotonic() - began):,.0f} MiB/s, with {large.retries} retries."
        f" One takes {large.percentile(50):,.0f} ms, and {alone_ms:,.0f} ms alone.",
    )


def write_history(node: Node) -> None:
    path, binary = create(node, "history"), {"Content-Type": "application/vnd.picomq.batch"}
    with node.client() as client:
        for _ in range(REPLAY_RECORDS // BATCH_RECORDS):
            bodies = (os.urandom(REPLAY_RECORD_BYTES) for _ in range(BATCH_RECORDS))
            records = b"".join(struct.pack(">iIi", -1, 0, len(body)) + body for body in bodies)
            client.call("POST", path, [200], struct.pack(">BI", 1, BATCH_RECORDS) + records, binary)


def drop_cached_files(node: Node) -> None:
    for path in (node.folder / "objects").rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def replay(node: Node, first: int, records: int, seconds: int) -> int:
    """Reads these records round and round, in the largest pages. Returns the bytes that it got."""
    read, until = 0, time.monotonic() + seconds
    with node.client() as client:
        while time.monotonic() < until:
            done = read % records
            if first + done == 0:
                drop_cached_files(node)
            path = f"/_pico/history?seq={first + done}&count={records - done}&bytes=0&format=raw"
            if not (page := Timings().call(client, "GET", path)):
                raise Failure(f"a replay got no records in {PATIENCE_SECONDS} s")
            read += len(page) // REPLAY_RECORD_BYTES
    return read * REPLAY_RECORD_BYTES


def cold_replays(node: Node, quiet: Timings, seconds: int) -> None:
    write_history(node)
    for readers in REPLAY_READERS:
        node.restart()
        share = REPLAY_RECORDS // readers
        small, sizes = beside(node, [partial(replay, node, n * share, share, seconds) for n in range(readers)], seconds)
        ratio = f"{small.percentile(99) / quiet.percentile(99):.2f} × the quiet p99"
        case = "A cold replay" if readers == 1 else f"{readers} cold replays"
        show(case, small, ratio, f"{sum(sizes) / MIB / seconds:,.0f} MiB/s")


def main() -> None:
    flags = script.parser(__doc__)
    flags.add_argument("--seconds", type=positive, default=5, help="for each case")
    flags.add_argument("--only", choices=["large", "replay"])
    args, node_flags = script.with_node_flags(flags)
    header("Beside", "Small appends", "p50, ms", "p99", "Slowest", "That p99 is", "The neighbours")
    with pico_node(args.pico, args.store, node_flags) as node:
        create(node, "small")
        quiet = keep_appending(node.port, "/_pico/small", bytes(SMALL_BYTES), args.seconds, REST_SECONDS)
        show("Nothing", quiet)
        if args.only != "large":
            cold_replays(node, quiet, args.seconds)
        if args.only != "replay":
            large_appends(node, args.seconds)


if __name__ == "__main__":
    script.run(main)
