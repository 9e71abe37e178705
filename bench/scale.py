#!/usr/bin/env python3
"""Creates millions of streams, each with a record, and compares the node then with the node at 10,000.

Each probe follows a clean restart, and a cold stream is one that the node has not used since. Probes run twice: with
the database's and the bucket's files dropped from the system's page cache, and with them read into it. Postgres keeps
its own buffers. Memory is the node's own, without Postgres's.
"""

import json
import os
import random
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from statistics import median

import load
import script
from script import header, positive, progress, row
from servers import MIB, Client, Failure, Node, Postgres, output_of, pico_node

BASE_STREAMS = 10_000
RECORD_BYTES = 100
SAMPLES = 200
PAGE = 100
PROGRESS_SECONDS = 10
WAITING = "SELECT count(*) FROM extent WHERE object_id = 0"
TABLES = ("stream", "head", "extent")


def read(client: Client, number: int) -> None:
    record = client.call("GET", f"{load.name(number)}?offset=-1", [200])
    if len(record) != RECORD_BYTES or not record.startswith(load.name(number).encode()):
        raise Failure(f"{load.name(number)} holds {record[:200]!r}")


def create(client: Client, number: int) -> None:
    client.call("PUT", load.name(number), [201], os.urandom(RECORD_BYTES))


def list_page(client: Client, place: int) -> None:
    after = f"/s/{place:016x}"
    items = json.loads(client.call("GET", f"/_pico/?start_after={after}&limit={PAGE}", [200]))["items"]
    if len(items) != PAGE or items[0]["name"] <= after:
        raise Failure(f"the page after {after} is short or misplaced")


def median_ms(client: Client, request: Callable[[Client, int], None], arguments: Iterable[int]) -> float:
    times = []
    for argument in arguments:
        began = time.perf_counter()
        request(client, argument)
        times.append((time.perf_counter() - began) * 1000)
    return median(times)


def set_page_cache(node: Node, *, filled: bool) -> None:
    os.sync()
    for path in (path for folder in {node.folder, node.catalog.folder} for path in folder.rglob("*")):
        with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
            if not filled:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while filled and file.read(MIB):
                pass


def latencies(node: Node, streams: int, files: str) -> dict[str, float]:
    unused = random.sample(range(1 << 40, 1 << 50), SAMPLES)
    # The last sixteenth of the names is left out, so that every page is full.
    places = [random.randrange(15 << 60) for _ in range(SAMPLES)]
    with node.client() as client:
        return {
            f"First read, {files}, ms": median_ms(client, read, random.sample(range(streams), SAMPLES)),
            f"Create, {files}, ms": median_ms(client, create, unused),
            f"Page of {PAGE} names, {files}, ms": median_ms(client, list_page, places),
        }


def probe(node: Node, streams: int) -> dict[str, float]:
    progress(f"restarting and probing at {streams:,} streams")
    node.restart()
    figures = {"Time to ready, s": node.ready_seconds, "Resident when ready, MiB": node.resident_mib()}
    for files in ("on disk", "cached"):
        set_page_cache(node, filled=files == "cached")
        figures |= latencies(node, streams, files)
        node.restart()
    figures["SQL bytes per stream"] = node.catalog.size_bytes() / node.catalog.number("SELECT count(*) FROM stream")
    figures["Records still in the database"] = node.catalog.number(WAITING)
    return figures


def grow(node: Node, first: int, end: int) -> dict[str, float]:
    shown_at, shown = time.monotonic(), 0

    def watch(created: int) -> None:
        nonlocal shown_at, shown
        if (elapsed := time.monotonic() - shown_at) >= PROGRESS_SECONDS:
            rate = (created - shown) / elapsed
            progress(f"{first + created:,} of {end:,} streams, {rate:,.0f}/s, {node.resident_mib():.0f} MiB")
            shown_at, shown = time.monotonic(), created

    seconds = load.create(node, end - first, RECORD_BYTES, first, watch)
    return {
        "Creates a second": (end - first) / seconds,
        "Peak while creating, MiB": node.peak_mib(),
        "Records in the database as creates end": node.catalog.number(WAITING),
    }


def show_tables(catalog: Postgres) -> None:
    """Each table with its indexes, and then without dead rows and free space. The journal makes up the rest."""
    streams = catalog.number("SELECT count(*) FROM stream")
    for table in TABLES:
        size = f"SELECT pg_total_relation_size('{table}')"
        row(f"Bytes per stream in `{table}`", None, catalog.number(size) / streams, None)
        output_of(["psql", "-Xq", catalog.url, "-c", f"VACUUM FULL pico.{table}"])
        row("The same after VACUUM FULL", None, catalog.number(size) / streams, None)


def main() -> None:
    flags = script.parser(__doc__)
    flags.add_argument("--streams", type=positive, default=10_000_000)
    args = flags.parse_args()
    if args.streams <= BASE_STREAMS:
        flags.error(f"--streams must be over {BASE_STREAMS}")
    with pico_node(args.pico, args.store) as node:
        node.restart()
        empty_mib = node.resident_mib()
        few = grow(node, 0, BASE_STREAMS) | probe(node, BASE_STREAMS)
        many = grow(node, BASE_STREAMS, args.streams) | probe(node, args.streams)
        header(f"On {args.store}", f"{BASE_STREAMS:,} streams", f"{args.streams:,} streams", "Ratio")
        for label, value in few.items():
            row(label, value, many[label], many[label] / value if isinstance(value, float) else None)
        above = [figures["Resident when ready, MiB"] - empty_mib for figures in (few, many)]
        row(f"Above an empty node's {empty_mib:.1f} MiB", *above, None)
        row("Database, MiB", None, node.catalog.size_bytes() / MIB, None)
        row("Bucket, MiB", None, sum(node.bucket_sizes()) / MIB, None)
        if isinstance(node.catalog, Postgres):
            show_tables(node.catalog)


if __name__ == "__main__":
    script.run(main)
