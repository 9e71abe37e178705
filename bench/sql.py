#!/usr/bin/env python3
"""Measures what nodes cost their Postgres, and how fast one drains the outbox.

nodes: clusters of 1, 2 and 3 nodes lie idle, and then take appends at a fixed rate. They checkpoint every second,
and a load's figures run until its last checkpoint. What an idle cluster would have cost meanwhile is taken off. Of many
streams, each gets an append every 3 s, so that each append is saved alone. Only a long run includes their compaction.

outbox: `pico.append` leaves a backlog while no node runs. The time to drain it includes the node's start.
"""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import load
import script
from load import Load
from script import header, positive, progress, row
from servers import Failure, Node, Postgres, scratch

PARTS = ["nodes", "outbox"]
WALS = ["bucket", "postgres"]
FEW_STREAMS = 100
PASS_SECONDS = 3
CHECKPOINT_MS = 1000
RECORD_BYTES = 256
OUTBOX_STREAMS = 1000
PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Usage:
    """Running totals, or the difference of two."""

    seconds: float
    cpu_seconds: float
    statements: float
    wal_writes: float

    def less(self, other: "Usage", times: float = 1) -> "Usage":
        return Usage(*(mine - times * its for mine, its in zip(vars(self).values(), vars(other).values(), strict=True)))


def cpu_seconds(postgres: Postgres) -> float:
    """Of all the server's processes. Those that run are counted in nanoseconds, since an idle one uses few ticks."""
    pid = postgres.process.pid
    ended = sum(map(int, postgres.proc("stat").rsplit(")", 1)[1].split()[13:15])) / os.sysconf("SC_CLK_TCK")
    try:
        running = [pid, *postgres.proc(f"task/{pid}/children").split()]
        return ended + sum(int(Path(f"/proc/{it}/schedstat").read_text().split()[0]) for it in running) / 1e9
    except (FileNotFoundError, ProcessLookupError):  # One has just ended.
        return cpu_seconds(postgres)


def usage(postgres: Postgres, nodes: list[Node]) -> Usage:
    """Each node is scraped only once, since that runs a few statements."""
    lines = [line.split() for node in nodes for line in node.admin("/metrics").splitlines()]
    statements, wal_writes = (
        sum(float(words[1]) for words in lines if words[:1] == [f"pico_{name}_duration_seconds_count"])
        for name in ("sql_statement", "wal_write")
    )
    return Usage(time.monotonic(), cpu_seconds(postgres), statements, wal_writes)


def wait_until(what: str, is_done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            raise Failure(f"{what} took over {PATIENCE_SECONDS} s")
        time.sleep(0.1)


@contextmanager
def database(wal: str) -> Iterator[Postgres]:
    """A server whose `flags` give nodes one bucket, in which a WAL writes as seldom as it does to S3."""
    with scratch() as folder, scratch() as bucket:
        postgres = Postgres(folder)
        postgres.flags = ["--meta-url", postgres.url, "--storage", f"{bucket.as_uri()}?batchInterval=20"]
        postgres.flags += ["--wal", postgres.url] if wal == "postgres" else []
        with postgres:
            yield postgres


@contextmanager
def cluster(pico: str, postgres: Postgres, size: int, flags: list[str]) -> Iterator[list[Node]]:
    """Nodes that have no stream loaded, and that stop cleanly."""
    with ExitStack() as stack:
        nodes = []
        for number in range(1, size + 1):
            node = Node(pico, stack.enter_context(scratch()), postgres, ["--node-id", str(number), *flags], None)
            node.last_signal = signal.SIGTERM
            stack.enter_context(node)
            nodes.append(node)
        yield nodes


def is_balanced(nodes: list[Node]) -> bool:
    shards = [node.metric("owned_shards") for node in nodes]
    return max(shards) - min(shards) <= 1 and not any(node.metric("pending_transfers") for node in nodes)


def append(postgres: Postgres, nodes: list[Node], streams: int, seconds: int, rate: int) -> tuple[int, Usage]:
    """The first node gets every request, and passes on those for the others."""
    before = usage(postgres, nodes)
    outcome = load.offer(nodes[0], Load(streams, 512, RECORD_BYTES), seconds, rate)
    if outcome.refused or outcome.lost:
        raise Failure(f"{outcome.refused:,} appends were refused, and {outcome.lost:,} lost: {nodes[0].last_words()}")
    time.sleep(1.2 * CHECKPOINT_MS / 1000)
    wait_until("the last checkpoint", lambda: not any(node.metric("memtable_bytes") for node in nodes))
    return outcome.answers, usage(postgres, nodes).less(before)


def measure_nodes(pico: str, wals: list[str], sizes: list[int], seconds: int, rate: int) -> None:
    many = PASS_SECONDS * rate
    # Few streams come first, so that they are not charged for the compaction of the many.
    loads = [
        (f"{FEW_STREAMS:,}", FEW_STREAMS, PASS_SECONDS),
        (f"{many:,}, not loaded", many, PASS_SECONDS),
        (f"{many:,}", many, seconds),
    ]
    flags = ["--routing", "proxy", "--wal-upload-interval-ms", str(CHECKPOINT_MS)]
    idle_rows: list[tuple[str | float, ...]] = []
    load_rows: list[tuple[str | float, ...]] = []
    for wal in wals:
        with database(wal) as postgres:
            with cluster(pico, postgres, 1, []) as nodes:
                load.create(nodes[0], max(many, FEW_STREAMS))
            for size in sizes:
                progress(f"the WAL in {wal}, nodes: {size}")
                with cluster(pico, postgres, size, flags) as nodes:
                    wait_until("sharing out the shards", lambda: is_balanced(nodes))
                    time.sleep(1)
                    before = usage(postgres, nodes)
                    time.sleep(PASS_SECONDS)
                    idle = usage(postgres, nodes).less(before)
                    each = idle.seconds * size
                    idle_rows.append((wal, size, 1000 * idle.cpu_seconds / each, idle.statements / each))
                    for name, streams, lasts in loads:
                        appends, used = append(postgres, nodes, streams, lasts, rate)
                        used = used.less(idle, used.seconds / idle.seconds)
                        totals = [1e6 * it / appends for it in (used.cpu_seconds, used.statements, used.wal_writes)]
                        load_rows.append((wal, size, name, appends // lasts, *totals))
    header("WAL", "Nodes", "For each idle node: Postgres's CPU, ms/s", "Statements/s")
    for figures in idle_rows:
        row(*figures)
    header("WAL", "Nodes", "Streams", "Appends/s", "For a million: Postgres's CPU, s", "Statements", "WAL writes")
    for figures in load_rows:
        row(*figures)


def leave_backlog(postgres: Postgres, rows: int, rows_each: int) -> float:
    """Returns the seconds that it took."""
    began = time.monotonic()
    postgres.run(
        "SET synchronous_commit = off",
        f"""DO $$ BEGIN FOR n IN 1..{rows} LOOP
                PERFORM pico.append('/load/' || n % {OUTBOX_STREAMS}, repeat('x', 100), create_stream => true);
                IF n % {rows_each} = 0 THEN COMMIT; END IF;
            END LOOP; END $$""",
    )
    return time.monotonic() - began


def drain(pico: str, postgres: Postgres, rows: int) -> tuple[float, float]:
    """Returns the seconds that it took, and those of Postgres's CPU."""
    stored = "SELECT coalesce(sum(next_seq), 0) FROM pico.streams"
    stored_before = postgres.number(stored)
    began, cpu_before = time.monotonic(), cpu_seconds(postgres)
    with cluster(pico, postgres, 1, []) as nodes:
        wait_until("the drain", lambda: nodes[0].metric("outbox_delivered_total") >= rows)
        taken = time.monotonic() - began, cpu_seconds(postgres) - cpu_before
    if postgres.number(stored) != stored_before + rows or postgres.number("SELECT count(*) FROM pico.outbox"):
        raise Failure("the streams do not hold each row once")
    return taken


def measure_outbox(pico: str, rows: int) -> None:
    header("Rows to a transaction", "Drained, rows/s", "Postgres's CPU for each, µs", "A call of `pico.append`, µs")
    with database("postgres") as postgres:
        with cluster(pico, postgres, 1, []):
            pass
        leave_backlog(postgres, OUTBOX_STREAMS, OUTBOX_STREAMS)
        drain(pico, postgres, OUTBOX_STREAMS)
        for rows_each in (1, 100):
            calls_seconds = leave_backlog(postgres, rows, rows_each)
            seconds, cpu = drain(pico, postgres, rows)
            row(rows_each, rows / seconds, 1e6 * cpu / rows, 1e6 * calls_seconds / rows)


def main() -> None:
    flags = script.parser(__doc__, store=False)
    flags.add_argument("--parts", choices=PARTS, nargs="+", default=PARTS)
    flags.add_argument("--wals", choices=WALS, nargs="+", default=WALS, help="where the nodes keep their WAL")
    flags.add_argument("--nodes", type=positive, nargs="+", default=[1, 2, 3], help="the clusters' sizes")
    flags.add_argument("--seconds", type=positive, default=PASS_SECONDS, help="of the load on many loaded streams")
    flags.add_argument("--rate", type=positive, default=5000, help="appends a second, to the whole cluster")
    flags.add_argument("--rows", type=positive, default=200_000, help="in each backlog")
    args = flags.parse_args()
    if "nodes" in args.parts:
        measure_nodes(args.pico, args.wals, args.nodes, args.seconds, args.rate)
    if "outbox" in args.parts:
        measure_outbox(args.pico, args.rows)


if __name__ == "__main__":
    script.run(main)
