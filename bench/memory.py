#!/usr/bin/env python3
"""Sets clients that stop reading, stop sending or only take up room on a fresh node, and reports its peak memory.

Meanwhile a healthy client makes small appends and reads, and halfway through another appends and reads 8 MiB.
A request that is refused or cut off is tried again, and its time runs from its first try. With --memory, the
script fails if a peak is above that. Other flags are passed on to `pico serve`.
"""

import argparse
import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cache
from itertools import count, repeat

import frames
import script
from crowd import Crowd
from patient import NEVER, PATIENCE_SECONDS, Timings
from script import header, positive, progress, row
from servers import HOST, MIB, Client, Failure, Node, pico_node
from traffic import request

LARGE_BYTES = 8 * MIB
RECORDS = 32
LONG_TOPIC = "t" * 249  # Each answer repeats it.
PRODUCER_STREAMS = 500
CEILING_MIB = 6000  # A case is cut short here, before the machine runs out.
OK = b"HTTP/1.1 200"


@dataclass(frozen=True)
class Stream:
    name: str
    records: int = 0
    record_bytes: int = 0
    partitions: int = 1
    compacted: bool = False
    zeros: bool = False


@dataclass(frozen=True)
class Case:
    title: str
    clients: int
    messages: Callable[[int], Iterable[bytes]]
    """What the client of each number sends."""
    answer: bytes = b""
    """What at least one of them must be sent."""
    streams: Sequence[Stream] = ()
    kafka: bool = False
    reads: bool = False
    pause_seconds: float = 0
    """Between one client and the next."""


def get(path: str) -> list[bytes]:
    return [request("GET", path)]


@cache
def post(size_bytes: int) -> bytes:
    return request("POST", "/_pico/halves", bytes(size_bytes))


@cache
def half_a_post(size_bytes: int) -> list[bytes]:
    return [post(size_bytes)[: size_bytes // 2]]


@cache
def half_a_produce() -> list[bytes]:
    return [frames.produce("halves", [bytes(16 * MIB)])[: 8 * MIB]]


@cache
def produces(partitions: int, batch: bytes) -> bytes:
    return frames.produce(LONG_TOPIC, [batch] * partitions) * 16


@cache
def behind_a_fetch() -> list[bytes]:
    return [frames.fetch("pages", 0), frames.produce("halves", [bytes(16 * MIB)])]


@cache
def wide_watch() -> list[bytes]:
    names = {f"/missing/{number}": "now" for number in range(1000)}
    return [request("POST", "/_pico/_watch", json.dumps({"streams": names}).encode(), "application/json")]


def new_producers(client: int) -> Iterator[bytes]:
    """Appends, each from a producer that is new and has the longest id."""
    for number in count():
        yield (
            f"POST /_pico/p/{(client + number) % PRODUCER_STREAMS} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 1\r\n"
            f"Pico-Producer-Id: {f'{client}-{number}-':x<512}\r\nPico-Producer-Epoch: 0\r\nPico-Producer-Seq: 0\r\n\r\nx"
        ).encode()


def page(number: int) -> str:
    return f"/_pico/pages?seq={number % RECORDS}&bytes=0&format=binary"


BATCH = frames.batch()
KEYLESS = frames.batch(1000)
WIDE_FETCH = frames.fetch("wide", 0, partitions=1000, wait_ms=60_000)
PAGES = [Stream("pages", RECORDS, MIB)]
HUGE = [Stream("huge", 4, LARGE_BYTES)]
HALVES = [Stream("halves")]
CASES = {
    "fetchers": Case(
        "Kafka fetchers of 1 MiB batches",
        2000,
        lambda n: [frames.fetch("pages", n % RECORDS)],
        frames.success("pages"),
        PAGES,
        kafka=True,
    ),
    "sse": Case("SSE readers of 8 MiB records", 300, lambda n: get(f"/_pico/huge?seq={n % 4}&live=sse"), OK, HUGE),
    "producers": Case(
        "Kafka producers of small batches",
        1000,
        lambda _: repeat(produces(1, BATCH)),
        frames.success(LONG_TOPIC),
        [Stream(LONG_TOPIC)],
        kafka=True,
    ),
    "refused": Case(
        "Kafka producers of 1,000 empty batches at a time",
        1000,
        lambda _: repeat(produces(1000, b"")),
        frames.string(LONG_TOPIC),
        [Stream(LONG_TOPIC, partitions=1000)],
        kafka=True,
    ),
    "keyless": Case(
        "Kafka producers that are told of 1,000 bad records at a time",
        100,
        lambda _: repeat(produces(1, KEYLESS)),
        frames.string(LONG_TOPIC),
        [Stream(LONG_TOPIC, compacted=True)],
        kafka=True,
    ),
    "queued": Case(
        "A 16 MiB produce behind a fetch",
        14,
        lambda _: behind_a_fetch(),
        frames.success("pages"),
        PAGES + HALVES,
        kafka=True,
    ),
    "wide-fetches": Case(
        "Fetches that wait on 1,000 partitions",
        500,
        lambda _: [WIDE_FETCH],
        streams=[Stream("wide", partitions=1000)],
        kafka=True,
    ),
    "wide-watches": Case("Watches of 1,000 names", 500, lambda _: wide_watch(), OK),
    "escapes": Case(
        "SSE readers of 8 MiB of zeros, which are 48 MiB of JSON",
        300,
        lambda _: get("/_pico/zeros?seq=0&live=sse"),
        OK,
        [Stream("zeros", 2, LARGE_BYTES, zeros=True)],
    ),
    "tail": Case("SSE readers at the end, when 8 MiB come", 300, lambda _: get("/large?offset=now&live=sse"), OK),
    "polls": Case(
        "Long polls, when 8 MiB come", 300, lambda _: get("/_pico/large?seq=now&live=long-poll"), b"HTTP/1.1"
    ),
    "pages": Case("HTTP/1.1 readers of 4 MiB pages", 1000, lambda n: get(page(n)), OK, PAGES),
    "records": Case("HTTP/1.1 readers of 8 MiB records", 300, lambda n: get(f"/_pico/huge?seq={n % 4}"), OK, HUGE),
    "http2": Case(
        "HTTP/2 readers of 100 such pages each",
        100,
        lambda n: [frames.http2_gets(page(n + stream) for stream in range(100))],
        frames.http2_frame(4, 1, 0, b""),
        PAGES,
    ),
    "watches": Case(
        "Watches of 8 MiB records",
        300,
        lambda n: [request("POST", "/_pico/_watch", b'{"streams":{"/huge":%d}}' % (n % 4), "application/json")],
        OK,
        HUGE,
    ),
    "bodies": Case("Half of a 16 MiB body", 200, lambda _: half_a_post(16 * MIB), streams=HALVES),
    "small-bodies": Case("Half of a 1 MiB body", 2000, lambda _: half_a_post(MIB), streams=HALVES),
    "frames": Case("Half of a 16 MiB produce", 200, lambda _: half_a_produce(), streams=HALVES, kafka=True),
    "heads": Case("60 KB of a request's head", 5000, lambda _: [b"GET /small HTTP/1.1\r\nPadding: " + b"x" * 60_000]),
    "idle": Case("Idle after one request", 5000, lambda _: get("/_pico/small?seq=now"), OK),
    "idle-writers": Case(
        "Idle after an append of 200 KB", 3000, lambda _: [post(200_000)], OK, HALVES, pause_seconds=0.002
    ),
    "idle-kafka": Case("Idle after one Kafka request", 5000, lambda _: [frames.api_versions()], bytes(6), kafka=True),
    "ids": Case(
        "Writers with a new producer id for each append",
        256,
        new_producers,
        OK,
        [Stream(f"p/{number}") for number in range(PRODUCER_STREAMS)],
        reads=True,
    ),
}


def healthy(port: int, name: str, record_bytes: int, wait_seconds: float, seconds: float) -> tuple[Timings, Timings]:
    """Appends a record and reads the newest back, at least once."""
    time.sleep(wait_seconds)
    appends, reads, until = Timings(), Timings(), time.monotonic() + seconds
    with closing(Client(port)) as client:
        while not reads.ms or time.monotonic() < until:
            record = os.urandom(record_bytes)
            acknowledged = appends.call(client, "POST", f"/_pico/{name}", record) is not None
            read = reads.call(client, "GET", f"/_pico/{name}?last=1&format=raw")
            if acknowledged and read not in (None, record):
                raise Failure(f"/{name} did not end with the record that was acknowledged")
            time.sleep(0.02)
    return appends, reads


def fill(node: Node, streams: Sequence[Stream]) -> None:
    with node.client() as client:
        for stream in [Stream("small", 1, 256), Stream("large", 1, LARGE_BYTES), *streams]:
            settings = {"Pico-Partitions": str(stream.partitions), "Pico-Compact": str(stream.compacted)}
            client.call("PUT", f"/_pico/{stream.name}", [201], headers=settings)
            for _ in range(stream.records):
                record = bytes(stream.record_bytes) if stream.zeros else os.urandom(stream.record_bytes)
                client.call("POST", f"/_pico/{stream.name}", [200], record)


def open_files(node: Node) -> int:
    return len(os.listdir(f"/proc/{node.process.pid}/fd"))


def measure(name: str, args: argparse.Namespace, node_flags: Sequence[str]) -> tuple[float, bool]:
    """Prints the case's row. Returns the node's peak, and whether the healthy clients were served."""
    case = CASES[name]
    with ProcessPoolExecutor(2) as pool, pico_node(args.pico, args.store, node_flags) as node, ExitStack() as stack:
        # The workers are forked here, before there are sockets for them to inherit.
        pool.submit(int).result()
        files = open_files(node)
        fill(node, case.streams)
        port = int(node.broker.rpartition(":")[2]) if case.kafka else node.port
        crowd = Crowd(port, stack, case.answer, reads=case.reads)
        for number in range(case.clients):
            crowd.join(case.messages(number))
            crowd.carry_on(case.pause_seconds)
        clients = [
            pool.submit(healthy, node.port, "small", 256, 0, args.seconds),
            pool.submit(healthy, node.port, "large", LARGE_BYTES, args.seconds / 2, 0),
        ]
        while not all(client.done() for client in clients) and node.peak_mib() < CEILING_MIB:
            crowd.carry_on(0.1)
        connected = min(max(open_files(node) - files, 0), case.clients)
        peak_mib = node.peak_mib()
        stack.close()
        small, large = (client.result() for client in clients)
    if not crowd.answered:
        raise Failure(f"no client of `{name}` got the answer that it should")
    times = [f"{timings.percentile(50):,.1f}, {max(timings.ms):,.0f}" for timings in small]
    retries = sum(timings.retries for timings in small + large)
    row(f"`{name}`", case.title, case.clients, connected, peak_mib, *times, *(each.ms[0] for each in large), retries)
    return peak_mib, all(NEVER not in timings.ms for timings in small + large)


def size_mib(text: str) -> int:
    if not (size := re.fullmatch(r"(\d+) ?(MiB|GiB)", text)):
        raise argparse.ArgumentTypeError("must be a number of MiB or GiB, such as 256MiB")
    return int(size[1]) * (1024 if size[2] == "GiB" else 1)


def main() -> None:
    flags = script.parser(__doc__)
    flags.add_argument("--memory", type=size_mib, metavar="SIZE", help="for `pico serve`, such as 256MiB")
    flags.add_argument("--seconds", type=positive, default=8, help="for each case")
    flags.add_argument("--only", default=",".join(CASES), metavar="A,B", help=f"of {', '.join(CASES)}")
    args, node_flags = script.with_node_flags(flags)
    if unknown := set(args.only.split(",")) - set(CASES):
        flags.error(f"no such case: {', '.join(sorted(unknown))}")
    if args.memory:
        node_flags += ["--memory", f"{args.memory}MiB"]

    progress("Times are in ms. A small request has its median and its slowest.")
    timed = ["Small append", "Small read", "Large append", "Large read", "Retries"]
    header("Case", "Clients", "How many", "Still connected", "Peak MiB", *timed)
    faults = []
    for name in args.only.split(","):
        peak_mib, served = measure(name, args, node_flags)
        if args.memory and peak_mib > args.memory:
            faults.append(f"`{name}` took the node past --memory")
        if not served:
            faults.append(f"`{name}` kept a healthy client out for {PATIENCE_SECONDS} s")
    if faults:
        raise Failure("; ".join(faults))


if __name__ == "__main__":
    script.run(main)
