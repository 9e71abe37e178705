"""Loads a Durable Streams server with wrk and load.lua."""

import json
import select
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from script import program
from servers import Failure, Server, child, output_of

STALL_SECONDS = 60


@dataclass(frozen=True)
class Load:
    streams: int
    connections: int
    record_bytes: int


@dataclass(frozen=True)
class Outcome:
    answers: int
    refused: int
    statuses: dict[str, int]
    lost: int
    bytes: int
    seconds: float
    p50_ms: float
    p99_ms: float

    @property
    def rate(self) -> float:
        return (self.answers - self.refused) / self.seconds


def name(number: int) -> str:
    """Distinct for each number, and scattered like a real id."""
    return f"/s/{number * 0x9E3779B97F4A7C15 % 2**64:016x}"


def command(server: Server, mode: str, load: Load, duration: str, argument: float) -> list[str]:
    script = Path(__file__).resolve().with_name("load.lua")
    flags = ["-t1", f"-c{load.connections}", f"-d{duration}", "--timeout", "60s", "-s", str(script)]
    return [program("wrk"), *flags, server.url, "--", mode, str(load.streams), str(load.record_bytes), str(argument)]


def create(
    server: Server, count: int, record_bytes: int = 0, first: int = 0, watch: Callable[[int], None] | None = None
) -> float:
    """Creates `count` streams from number `first`, and returns the seconds taken. Only a stall times out."""
    with child(command(server, "create", Load(count, min(count, 256), record_bytes), "1000h", first)) as wrk:
        assert wrk.stdout
        created, heard = 0, time.monotonic()
        while time.monotonic() - heard < STALL_SECONDS:
            server.check_alive()
            if not select.select([wrk.stdout], [], [], 1)[0]:
                continue
            line = wrk.stdout.readline()
            if not line:
                raise Failure(f"wrk exited with {wrk.wait()} after {created:,} creates")
            if not line.startswith(b"{"):
                continue
            report, heard = json.loads(line), time.monotonic()
            if "refused" in report:
                raise Failure(f"status {report['refused']}")
            created = report["created"]
            if created == count:
                return float(report["seconds"])
            if watch:
                watch(created)
    raise Failure(f"stalled after about {created:,} creates: {server.last_words()}")


def offer(server: Server, load: Load, seconds: int, rate: float) -> Outcome:
    """Appends at `rate`, whatever the answers."""
    return finish(server, command(server, "offer", load, f"{seconds}s", rate))


def saturate(server: Server, mode: str, load: Load, seconds: int) -> Outcome:
    """Appends or reads in a closed loop. Every request must succeed."""
    outcome = finish(server, command(server, mode, load, f"{seconds}s", 0))
    if outcome.refused or outcome.lost or not outcome.answers:
        counts = f"{outcome.answers:,} answers, {outcome.refused:,} refusals and {outcome.lost:,} socket errors"
        raise Failure(f"{counts}: {server.last_words()}")
    if mode == "read" and outcome.bytes < outcome.answers * load.record_bytes:
        raise Failure("reads returned less than was written")
    return outcome


def finish(server: Server, wrk: list[str]) -> Outcome:
    report = output_of(wrk).splitlines()[-1]
    server.check_alive()
    return Outcome(**json.loads(report))
