#!/usr/bin/env python3
"""Follows a million streams with one `pico subscribe`, while random ones among them get a record each.

A record's time runs from when its append was due until the worker has printed it.
"""

import asyncio
import random
import time
from collections.abc import Iterator
from statistics import quantiles

import load
import script
from script import header, positive, progress, row
from servers import HOST, Failure, Node, environment, pico_node

CONNECTIONS = 200
RECORD_BYTES = 100
PATIENCE_SECONDS = 60


async def write(node: Node, streams: int, dues: Iterator[tuple[int, float]]) -> None:
    """Takes the next append that is due, for as long as there is one."""
    reader, writer = await asyncio.open_connection(HOST, node.port)
    for number, due in dues:
        await asyncio.sleep(due - time.monotonic())
        head = f"POST {load.name(random.randrange(streams))} HTTP/1.1\r\nHost: {HOST}\r\n"
        head += f"Content-Type: application/octet-stream\r\nContent-Length: {RECORD_BYTES}\r\n\r\n"
        writer.write(f"{head}{number:0{RECORD_BYTES}}".encode())
        if not (answer := await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 204"):
            raise Failure(f"an append got {answer[:100]!r}")
    writer.close()


async def listen(lines: asyncio.StreamReader, dues: list[float]) -> tuple[list[float], int]:
    """The milliseconds that each record took, and how many lines were repeats."""
    times: dict[int, float] = {}
    count = 0
    while len(times) < len(dues):
        if not (line := await lines.readline()):
            raise Failure("pico subscribe has exited")
        number, count = int(line.split(b"\t")[2]), count + 1
        times.setdefault(number, (time.monotonic() - dues[number]) * 1000)
    return list(times.values()), count - len(times)


async def measure(pico: str, node: Node, streams: int, rate: int, seconds: int) -> tuple[list[float], int]:
    command = ["--endpoint", f"{node.url}/_pico", "subscribe", "bench", "--pattern", "/s/*"]
    pipe = asyncio.subprocess.PIPE
    worker = await asyncio.create_subprocess_exec(pico, *command, stdout=pipe, stderr=pipe, env=environment())
    assert worker.stdout and worker.stderr
    try:
        if b"created=true" not in (notice := await worker.stderr.readline()):
            raise Failure(f"pico subscribe said {notice!r}")
        began = time.monotonic() + 1
        dues = [began + number / rate for number in range(rate * seconds)]
        queue = enumerate(dues)
        writers = asyncio.gather(*(write(node, streams, queue) for _ in range(CONNECTIONS)))
        both = asyncio.gather(listen(worker.stdout, dues), writers)
        return (await asyncio.wait_for(both, seconds + PATIENCE_SECONDS))[0]
    except TimeoutError:
        raise Failure(f"some records had not come {PATIENCE_SECONDS} s after the last was due") from None
    finally:
        worker.kill()
        await worker.wait()


def main() -> None:
    flags = script.parser(__doc__)
    flags.add_argument("--streams", type=positive, default=1_000_000)
    flags.add_argument("--rate", type=positive, default=1000, help="appends a second")
    flags.add_argument("--seconds", type=positive, default=120)
    args = flags.parse_args()
    with pico_node(args.pico, args.store) as node:
        progress(f"creating {args.streams:,} streams")
        load.create(node, args.streams)
        progress(f"appending for {args.seconds} s")
        cpu = node.cpu_seconds()
        times, repeats = asyncio.run(measure(args.pico, node, args.streams, args.rate, args.seconds))
        cores, cuts = (node.cpu_seconds() - cpu) / args.seconds, quantiles(times, n=100)
        header("Store", "Records", "Repeats", "p50, ms", "p99, ms", "Slowest, ms", "Node's cores", "Node's peak, MiB")
        row(args.store, len(times), repeats, cuts[49], cuts[98], max(times), cores, node.peak_mib())


if __name__ == "__main__":
    script.run(main)
