#!/usr/bin/env python3
"""Moves 100-byte records with kcat through pico, and through librdkafka's mock broker, which stores nothing on disk.

The mock keeps only the last 5 MiB of a partition. So consumers are compared on records that are spread over
enough partitions for it to keep them all, and the mock sits out the reading of one long partition.
A producer is timed from start to exit. A consumer is timed from its first output to its last, which leaves out
the joining of its group. This needs kcat, and a Python with confluent-kafka.
"""

import argparse
import base64
import ipaddress
import os
import select
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from statistics import median

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

import script
from script import header, positive, progress, row
from servers import Failure, child, output_of, pico_node, scratch

RECORD_BYTES = 100
PARTITIONS = 4  # What the mock gives each topic.
SLICE_RECORDS = 25_000  # What it surely keeps of a partition.
TOPIC_RECORDS = PARTITIONS * SLICE_RECORDS
STALL_SECONDS = 60

PRODUCER = [
    "acks=all",  # A broker answers only for what it has stored.
    "compression.codec=none",
    "linger.ms=5",  # With the default limits, a busy producer's batches are about 1 MB.
    "queue.buffering.max.messages=500000",  # kcat sleeps whenever its queue is full.
    "message.timeout.ms=60000",
]
CONSUMER = [
    "auto.offset.reset=earliest",
    "check.crcs=true",
    "fetch.wait.max.ms=10",
    "fetch.max.bytes=4194304",  # Little arrives before the clock starts.
    "queued.min.messages=10000000",  # librdkafka stops fetching for a second when either limit is reached.
    "queued.max.messages.kbytes=2097151",
]


def kcat(broker: str, settings: list[str], *flags: str) -> list[str]:
    return [script.program("kcat"), "-b", broker, *(f"-X{setting}" for setting in settings), *flags]


def write_lines(file: Path, records: int) -> None:
    with file.open("wb") as lines:
        lines.writelines(base64.b64encode(os.urandom(RECORD_BYTES * 3 // 4)) + b"\n" for _ in range(records))


def produce(broker: str, topic: str, partition: int, file: Path) -> float:
    """Returns records a second."""
    records, began = file.stat().st_size // (RECORD_BYTES + 1), time.monotonic()
    output_of(kcat(broker, PRODUCER, "-P", "-t", topic, "-p", str(partition), "-l", str(file)))
    seconds = time.monotonic() - began
    end = output_of(kcat(broker, [], "-Q", "-t", f"{topic}:{partition}:-1")).split()[-1]
    if end != str(records):
        raise Failure(f"{records} records were sent to {topic}, which ends at {end}")
    return records / seconds


def consume(broker: str, records: int, *source: str) -> float:
    """Returns records a second. kcat prints each record's size."""
    chunks, times = [], []
    with child(kcat(broker, CONSUMER, "-q", "-c", str(records), "-f", r"%S\n", *source)) as consumer:
        assert consumer.stdout
        while select.select([consumer.stdout], [], [], STALL_SECONDS)[0] and (chunk := consumer.stdout.read(1 << 16)):
            chunks.append(chunk)
            times.append(time.monotonic())
    sizes = b"".join(chunks)
    if sizes != b"%d\n" % RECORD_BYTES * records:
        raise Failure(f"expected {records:,} records of {RECORD_BYTES} bytes, and got {len(sizes.split()):,} records")
    # The last chunk is flushed only as kcat exits, and so is left out with the first.
    return sum(chunk.count(b"\n") for chunk in chunks[1:-1]) / (times[-2] - times[0])


@contextmanager
def topics(broker: str, count: int, *, mock: bool) -> Iterator[list[str]]:
    run, admin = uuid.uuid4().hex[:8], AdminClient({"bootstrap.servers": broker, "log_level": 3})
    names = [f"bench-{run}-{number}" for number in range(count)]
    if mock:  # It makes a topic when it is first asked about one.
        yield names
        return
    for created in admin.create_topics([NewTopic(name, PARTITIONS, 1) for name in names]).values():
        created.result()
    try:
        yield names
    finally:
        for deleted in admin.delete_topics(names).values():
            deleted.result()


def measure(broker: str, records: int, whole: Path, part: Path, *, mock: bool) -> dict[str, float]:
    with topics(broker, 1 + records // TOPIC_RECORDS, mock=mock) as (long, *spread):
        rates = {"Produce to one partition": produce(broker, long, 0, whole)}
        if not mock:
            rates["Consume one partition"] = consume(broker, records, "-C", "-t", long, "-p", "0", "-o", "beginning")
        for topic in spread:
            for partition in range(PARTITIONS):
                produce(broker, topic, partition, part)
        rates[f"Consume {len(spread) * PARTITIONS} partitions"] = consume(broker, records, "-G", long, *spread)
    return rates


@contextmanager
def pico_broker(args: argparse.Namespace) -> Iterator[str]:
    with pico_node(args.pico, args.store) as node:
        yield node.broker


@contextmanager
def mock_broker() -> Iterator[str]:
    """It runs on a thread of librdkafka's, for as long as the client that asked for it."""
    owner = Producer({"test.mock.num.brokers": 1, "log_level": 3})
    (broker,) = owner.list_topics(timeout=10).brokers.values()
    yield f"{broker.host}:{broker.port}"


def loopback(address: str) -> str:
    host, _, port = address.rpartition(":")
    if not port.isdigit() or not (host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback):
        raise argparse.ArgumentTypeError("must be HOST:PORT on loopback")
    return address


def main() -> None:
    flags = script.parser(__doc__)
    flags.add_argument("--records", type=positive, default=3_000_000, help=f"a multiple of {TOPIC_RECORDS}")
    flags.add_argument("--rounds", type=positive, default=3)
    flags.add_argument("--broker", type=loopback, metavar="HOST:PORT", help="also measure this running broker")
    args = flags.parse_args()
    if args.records % TOPIC_RECORDS:
        flags.error(f"--records must be a multiple of {TOPIC_RECORDS}")
    sides: dict[str, Callable[[], AbstractContextManager[str]]] = {
        "pico": partial(pico_broker, args),
        "mock": mock_broker,
    }
    if args.broker:
        sides[args.broker] = lambda: nullcontext(args.broker)

    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with scratch() as folder:
        write_lines(folder / "whole", args.records)
        write_lines(folder / "part", SLICE_RECORDS)
        for number in range(args.rounds):
            for side in reversed(sides) if number % 2 else sides:
                os.sync()
                with sides[side]() as broker:
                    measured = measure(broker, args.records, folder / "whole", folder / "part", mock=side == "mock")
                for task, rate in measured.items():
                    progress(f"round {number + 1}, {side}: {task}: {rate:,.0f} records/s")
                    rates[task][side].append(rate)

    header(f"{args.records:,} records", "Broker", "Records/s", "pico's ratio to it")
    for task, by_side in rates.items():
        for side, rounds in by_side.items():
            ratio = median(ours / theirs for ours, theirs in zip(by_side["pico"], rounds, strict=True))
            row(task, side, median(rounds), None if side == "pico" else ratio)


if __name__ == "__main__":
    script.run(main)
