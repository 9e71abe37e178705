"""Upgrades a cluster of three nodes under load, one node at a time, and kills one node of each version on the way."""

import argparse
import http.client
import itertools
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TypeVar

from ledger import producer_headers
from servers import Failure
from support import Node, Reply, Stores, bearer, expect, new_root_token, new_stores, program, request, sql, wait_for
from wire import Kafka, Refused, encode_batch, record

T = TypeVar("T")

RELEASE_LEVEL = 1
FIRST_STREAMS = ["http"] * 8 + ["kafka"] * 4 + ["sql"] * 2
PAUSE_SECONDS = {"http": 0.05, "kafka": 0.05, "sql": 0.5}
PATIENCE_SECONDS = 60
# The errors on which Kafka's clients retry: about leaders, a time-out, replicas and storage.
RETRIABLE_CODES = (5, 6, 7, 19, 20, 56)


class Retry(Exception):
    """An answer that tells a client to try again."""


class Load:
    """Streams that each have an idempotent writer and a live reader. A record's body is the offset that it must get."""

    def __init__(self, nodes: list[Node], stores: Stores) -> None:
        self.nodes, self.stores, self.token = nodes, stores, nodes[0].token
        self.acknowledged, self.seen = dict[str, int](), dict[str, int]()
        self.writers, self.readers = list[threading.Thread](), list[threading.Thread]()
        self.stop_writing, self.stop_reading = threading.Event(), threading.Event()
        self.errors: list[str] = []
        self.turns = itertools.count()
        self.stage = "the start"
        # For each stage, the longest wait for an acknowledgement and for a reader's next record, in seconds.
        self.stalls: dict[str, dict[str, float]] = {}

    def retrying(self, attempt: Callable[[Node], T]) -> T:
        """Tries one node after another."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        for turn in itertools.count(next(self.turns)):
            try:
                return attempt(self.nodes[turn % len(self.nodes)])
            except (OSError, http.client.HTTPException, Retry) as error:
                if time.monotonic() > deadline or self.stop_reading.is_set():
                    raise Failure(f"no node took the request: {error}") from error
            time.sleep(0.02)
        raise AssertionError

    def call(self, method: str, path: str, body: bytes = b"", headers: Mapping[str, str] | None = None) -> Reply:
        def attempt(node: Node) -> Reply:
            send = partial(request, method, body=body, headers={**bearer(self.token), **(headers or {})})
            reply = send(node.url + path)
            if reply.status == 307:
                reply = send(reply.headers["Location"])
            if reply.status in (307, 503, 504):
                raise Retry(f"{reply.status} {reply.body!r}")
            if reply.status >= 300:
                raise Failure(f"{method} {path} got {reply.status}: {reply.body!r}")
            return reply

        return self.retrying(attempt)

    def over_kafka(self, use: Callable[[Kafka], T]) -> T:
        def attempt(node: Node) -> T:
            try:
                with closing(Kafka(node.broker, self.token)) as kafka:
                    return use(kafka)
            except Refused as refusal:
                if refusal.code in RETRIABLE_CODES:
                    raise Retry(str(refusal)) from refusal
                raise

        return self.retrying(attempt)

    def append(self, kind: str, name: str, producer: int, offset: int) -> None:
        if kind == "http":
            reply = self.call("POST", name, str(offset).encode(), producer_headers("writer", 0, offset))
            expect(f"the end of {name} after an append", int(reply.headers["Pico-Next-Seq"]), offset + 1)
        elif kind == "kafka":
            batch = encode_batch([{**record(str(offset)), "timestamp": time.time_ns() // 10**6}], producer, offset)
            stored_at = self.over_kafka(lambda kafka: kafka.produce(name, 0, batch))
            expect(f"the offset of a batch for {name}", stored_at, offset)
        else:
            assert self.stores.postgres
            sql(self.stores.postgres, f"SELECT pico.append('{name}', '{offset}')")

    def note_stall(self, of: str, began: float) -> None:
        stalls = self.stalls.setdefault(self.stage, {"append": 0, "read": 0})
        stalls[of] = max(stalls[of], time.monotonic() - began)

    def write(self, kind: str, name: str) -> None:
        producer = self.over_kafka(Kafka.new_producer) if kind == "kafka" else 0
        while not self.stop_writing.wait(PAUSE_SECONDS[kind]):
            offset, began = self.acknowledged[name], time.monotonic()
            self.append(kind, name, producer, offset)
            self.note_stall("append", began)
            self.acknowledged[name] += 1
            # As if the answer had been lost. Real retries are too rare to meet every move of the stream.
            if kind != "sql":
                time.sleep(PAUSE_SECONDS[kind])
                self.append(kind, name, producer, offset)

    def read_page(self, name: str, start: int, query: str = "") -> int:
        """Gives the number of its records."""
        reply = self.call("GET", f"{name}?seq={start}{query}")
        found = [(each["seq"], each["body"]) for each in reply.json()] if reply.status == 200 else []
        expect(f"records of {name}", found, [(offset, str(offset)) for offset in range(start, start + len(found))])
        return len(found)

    def follow(self, name: str) -> None:
        began = time.monotonic()
        while not self.stop_reading.is_set():
            if count := self.read_page(name, self.seen[name], "&live=long-poll"):
                self.note_stall("read", began)
                self.seen[name] += count
                began = time.monotonic()

    def add_stream(self, kind: str) -> None:
        name = f"/{kind}/{len(self.seen)}"
        self.call("PUT", name, headers={"Content-Type": "text/plain"})
        self.acknowledged[name] = self.seen[name] = 0
        self.writers.append(self.spawn(partial(self.write, kind, name)))
        self.readers.append(self.spawn(partial(self.follow, name)))

    def spawn(self, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except BaseException as error:
                self.errors.append(f"{type(error).__name__}: {error}")
                if not isinstance(error, Failure):
                    raise

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def await_readers(self, more: int) -> None:
        """Until each has had all that is acknowledged now, and `more`."""
        targets = {name: count + more for name, count in self.acknowledged.items()}

        def behind() -> list[str]:
            if self.errors:
                raise Failure(self.errors[0])
            return [name for name, target in targets.items() if self.seen[name] < target]

        wait_for("the streams whose readers are behind", behind, [], PATIENCE_SECONDS)

    def finish(self) -> None:
        self.stop_writing.set()
        for thread in self.writers:
            thread.join()
        self.await_readers(0)
        self.stop_reading.set()
        for thread in self.readers:
            thread.join()
        expect("the clients' errors", self.errors, [])
        assert self.stores.postgres
        wait_for("the rows in the outbox", partial(self.stores.postgres.number, "SELECT count(*) FROM outbox"), 0)
        for name, acknowledged in self.acknowledged.items():
            end = 0
            while count := self.read_page(name, end):
                end += count
            expect(f"the number of records in {name}", end, acknowledged)


class Upgrade:
    def __init__(self, release: str, new: str, stores: Stores, level: int) -> None:
        self.release, self.new, self.stores, self.level = release, new, stores, level
        self.token = new_root_token(release)
        self.nodes = [self.release_node(node_id) for node_id in (1, 2, 3)]
        self.upgraded: list[Node] = []
        self.load = Load(self.nodes, stores)

    def release_node(self, node_id: int) -> Node:
        flags = [f"--node-id={node_id}", f"--auth-bootstrap-token={self.token}", "--long-poll-timeout-sec=2"]
        return Node(self.release, self.stores, self.token, flags)

    def running(self) -> list[Node]:
        return [node for node in self.nodes if node.process.poll() is None]

    def is_settled(self) -> bool:
        """Whether the running nodes, and no others, share all shards."""
        running = self.running()
        if any(node not in self.upgraded for node in running):
            for node in running:
                expect("the format level while a node of the release runs", node.level(), RELEASE_LEVEL)
        rows = running[0].get("/admin/nodes")["items"]
        shares = [row["placedCount"] for row in rows if row["status"] == "ready"]
        return len(rows) == len(shares) == len(running) and sum(shares) == 1024 and max(shares) - min(shares) <= 1

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Ends once the cluster has settled, and every stream, a new one too, has taken and served more records."""
        self.load.stage = name
        yield
        wait_for("whether the cluster has settled", self.is_settled, True, PATIENCE_SECONDS)
        self.load.add_stream("http")
        self.load.await_readers(4)
        wait_for("whether the cluster is still settled", self.is_settled)
        stalls, level = self.load.stalls[name], self.running()[0].level()
        print(f"{name:<60} level {level}, append {stalls['append']:5.2f} s, read {stalls['read']:5.2f} s", flush=True)

    def start_new(self, node: Node) -> None:
        node.pico, node.command = self.new, [self.new, *node.command[1:]]
        node.start()
        self.upgraded.append(node)
        if self.level > 1 and "formatLevel" not in node.get("/admin/cluster"):
            raise Failure("the new binary does not report the format level")

    def kill(self, victim: Node) -> None:
        """Returns once the others have recovered its WAL."""
        survivors = [node for node in self.nodes if node is not victim]

        def recoveries() -> float:
            return sum(node.metric("failovers_total") for node in survivors)

        before = recoveries()
        wait_for("whether the node has records only in its WAL", lambda: victim.metric("memtable_bytes") > 0)
        victim.kill()
        wait_for("whether its WAL was recovered", lambda: recoveries() > before, True, PATIENCE_SECONDS)

    def check_refusal(self) -> None:
        node = self.release_node(4)
        try:
            ended = subprocess.run(
                node.command, capture_output=True, text=True, check=False, cwd=node.folder, env=node.env, timeout=20
            )
        except subprocess.TimeoutExpired:
            raise Failure("the release did not refuse to start") from None
        if ended.returncode != 1 or not re.search("needs a newer version|has schema version", ended.stderr):
            raise Failure(
                f"the release exited with {ended.returncode}, and not for want of a newer version: {ended.stderr}"
            )
        print(f"the release refuses to start: {ended.stderr.strip().splitlines()[-1]}")

    def roll(self) -> None:
        first, second, third = self.nodes
        print("each stage, with the format level after it and the longest stalls in it:")
        with self.stage("three nodes of the release"):
            for kind in FIRST_STREAMS:
                self.load.add_stream(kind)
        with self.stage("node 1 is stopped and upgraded"):
            first.stop()
            self.start_new(first)
        with self.stage("node 1 is killed, and nodes of the release recover it"):
            self.kill(first)
        with self.stage("node 1 starts again"):
            first.start()
        with self.stage("node 2 is stopped and upgraded"):
            second.stop()
            self.start_new(second)
        with self.stage("node 3, of the release, is killed, and new nodes recover it"):
            self.kill(third)
        with self.stage("node 3 starts upgraded"):
            self.start_new(third)
            for node in self.nodes:
                node.await_level(self.level)
        if self.level > RELEASE_LEVEL:
            self.check_refusal()
        self.load.finish()
        first.check_deeply()

    def run(self) -> None:
        with ExitStack() as stack:
            for node in self.nodes:
                stack.enter_context(node)
            stack.callback(self.load.stop_reading.set)
            stack.callback(self.load.stop_writing.set)
            try:
                self.roll()
            except (Failure, OSError) as failure:
                for node_id, node in enumerate(self.nodes, 1):
                    print(f"The log of node {node_id} ends:\n{node.log.read_text()[-2000:]}", file=sys.stderr)
                raise Failure(f"in the stage '{self.load.stage}': {failure}") from failure
        counts, stalls = self.load.acknowledged, self.load.stalls.values()
        print(f"{sum(counts.values())} records in {len(counts)} streams; none lost or doubled")
        append, read = (max(stall[of] for stall in stalls) for of in ("append", "read"))
        print(f"longest stall: {append:.2f} s for an append, {read:.2f} s between a reader's records")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/rolling-upgrade", description=__doc__)
    parser.add_argument("--release", type=program, required=True, help="the release's binary, instead of building it")
    parser.add_argument("--new", type=program, required=True, help="the new binary, instead of building this tree")
    parser.add_argument("--wal", choices=["bucket", "postgres"], default="bucket", help="bucket by default")
    parser.add_argument(
        "--level",
        type=int,
        default=RELEASE_LEVEL + 1,
        help="the level to reach; %(default)s by default. At its own level, the release need not refuse to start.",
    )
    options = parser.parse_args()
    with new_stores(f"{options.wal}-wal") as stores:
        Upgrade(options.release, options.new, stores, options.level).run()


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"rolling-upgrade: {failure}")
