"""A fixture's ledger: what a cluster has acknowledged, and so must hold. `Writer` adds to both at once."""

import base64
import copy
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, TypedDict
from urllib.parse import quote

from servers import Failure, Postgres
from support import Node, Reply, bearer, expect, sql
from wire import Kafka, Record, encode_batch, record

DEFAULT_SETTINGS = {"Content-Type": "application/octet-stream", "Pico-Partitions": "1"}
JSON_BATCH = {"Content-Type": "application/vnd.picomq.batch+json"}
WORKER = "worker"


class Partition(TypedDict):
    """`records` begin at offset 0. Those below `start` were trimmed."""

    start: int
    records: list[Record]


class Stream(TypedDict):
    """`settings` are the headers of HEAD."""

    settings: dict[str, str]
    closed: bool
    partitions: list[Partition]


class Fork(TypedDict):
    source: str
    at: int


class HttpProducer(TypedDict):
    """Its last request, after which the stream ended at `next`."""

    stream: str
    epoch: int
    seq: int
    next: int


class KafkaProducer(TypedDict):
    """Its last batch."""

    stream: str
    partition: int
    id: int
    codec: int
    sequence: int
    offset: int
    count: int


class Position(TypedDict):
    stream: str
    partition: int
    offset: int


class Commit(Position):
    metadata: str


class Group(TypedDict):
    """Its one member has all of `stream`."""

    over_kafka: bool
    member: str
    generation: int
    stream: str
    commits: list[Commit]


class Token(TypedDict):
    """It can read `stream` and no other, unless it is revoked."""

    token: str
    stream: str
    scope: dict[str, Any]
    revoked: bool


class Subscription(TypedDict):
    definition: dict[str, Any]
    generation: int
    cursors: list[Position]


class Ledger(TypedDict):
    root_token: str
    cluster_id: str
    webhook_keys: Any
    streams: dict[str, Stream]
    forks: dict[str, Fork]
    # The status that a read of each gets.
    deleted: dict[str, int]
    # The last Stream-Seq of each stream.
    writer_tokens: dict[str, str]
    http_producers: dict[str, HttpProducer]
    kafka_producers: dict[str, KafkaProducer]
    groups: dict[str, Group]
    tokens: dict[str, Token]
    subscriptions: dict[str, Subscription]
    # The streams that are appended to from SQL, and the keys of the rows that they refuse.
    outbox_streams: list[str]
    undeliverable: list[str]


def new_ledger(node: Node) -> Ledger:
    return {
        "root_token": node.token,
        "cluster_id": node.get("/admin/cluster")["clusterId"],
        "webhook_keys": node.get("/__ds/jwks.json"),
        "streams": {},
        "forks": {},
        "deleted": {},
        "writer_tokens": {},
        "http_producers": {},
        "kafka_producers": {},
        "groups": {},
        "tokens": {},
        "subscriptions": {},
        "outbox_streams": [],
        "undeliverable": [],
    }


def encode_record(each: Record) -> dict[str, Any]:
    def part(name: str, text: str | None) -> dict[str, str]:
        return {} if text is None else {f"{name}_b64": base64.b64encode(text.encode("latin-1")).decode()}

    headers = [{"name": name, "value": None, **part("value", value)} for name, value in each["headers"]]
    return {**part("key", each["key"]), **part("body", each["body"]), "headers": headers}


def decode_record(fields: Mapping[str, Any]) -> Record:
    def part(holder: Mapping[str, Any], name: str) -> str | None:
        if (encoded := holder.get(f"{name}_b64")) is not None:
            return base64.b64decode(encoded).decode("latin-1")
        return None if holder.get(name) is None else str(holder[name]).encode().decode("latin-1")

    headers = [[header["name"], part(header, "value")] for header in fields.get("headers", [])]
    return {**record(part(fields, "body"), part(fields, "key"), headers), "timestamp": fields["timestamp"]}


def producer_headers(name: str, epoch: int, seq: int) -> dict[str, str]:
    return {"Pico-Producer-Id": name, "Pico-Producer-Epoch": str(epoch), "Pico-Producer-Seq": str(seq)}


def ds_offset(offset: int) -> str:
    return f"{0:016}_{offset:016}"


class Writer:
    """Changes a cluster, and notes each change in the ledger. It notes what it sent, and never what it reads back."""

    def __init__(self, node: Node, ledger: Ledger, postgres: Postgres | None) -> None:
        self.node, self.ledger, self.postgres = node, ledger, postgres
        self.streams = ledger["streams"]

    def kafka(self) -> closing[Kafka]:
        return closing(Kafka(self.node.broker, self.node.token))

    def records(self, name: str, partition: int = 0) -> list[Record]:
        return self.streams[name]["partitions"][partition]["records"]

    def note_stream(self, name: str, settings: Mapping[str, str]) -> None:
        settings = {**DEFAULT_SETTINGS, **settings}
        partitions: list[Partition] = [{"start": 0, "records": []} for _ in range(int(settings["Pico-Partitions"]))]
        self.streams[name] = {"settings": settings, "closed": False, "partitions": partitions}
        self.ledger["deleted"].pop(name, None)

    def create(self, name: str, settings: Mapping[str, str] | None = None) -> None:
        self.node.call("PUT", quote(name), b"", settings, [201])
        self.note_stream(name, settings or {})

    def create_with_body(self, name: str, body: str) -> None:
        settings = {"Content-Type": "text/plain"}
        self.node.call("PUT", f"/_ds{name}", body.encode(), settings, [201])
        self.note_stream(name, settings)
        self.records(name).append(record(body))

    def create_topic(self, name: str, partitions: int) -> None:
        with self.kafka() as kafka:
            kafka.create_topic(name, partitions)
        self.note_stream(name, {"Pico-Partitions": str(partitions)})

    def fork(self, source: str, name: str, at: int) -> None:
        self.node.call("PUT", name, b"", {"Pico-Forked-From": source, "Pico-Fork-Seq": str(at)}, [201])
        self.streams[name] = copy.deepcopy(self.streams[source])
        self.streams[name]["closed"] = False
        del self.records(name)[at:]
        self.ledger["forks"][name] = {"source": source, "at": at}

    def add_partition(self, name: str) -> None:
        stream = self.streams[name]
        stream["partitions"].append({"start": 0, "records": []})
        stream["settings"]["Pico-Partitions"] = str(len(stream["partitions"]))
        self.node.call("PATCH", f"/_streams{name}", {"partitions": len(stream["partitions"])})

    def append(
        self, name: str, records: Sequence[Record], partition: int = 0, headers: Mapping[str, str] | None = None
    ) -> Reply:
        body, kept = {"records": [encode_record(each) for each in records]}, self.records(name, partition)
        reply = self.node.call("POST", f"{quote(name)}?partition={partition}", body, {**JSON_BATCH, **(headers or {})})
        expect(f"the offset of an append to {name}", reply.headers["Pico-Start-Seq"], str(len(kept)))
        kept.extend({**each, "timestamp": int(reply.headers["Pico-Timestamp"])} for each in records)
        return reply

    def numbered(self, name: str, count: int, partition: int = 0) -> list[Record]:
        """The next records for a partition. Each says where it belongs, in JSON so that any stream takes it."""
        end = len(self.records(name, partition))
        place = name.encode().decode("latin-1")
        return [record(f'["{place}",{partition},{offset}]', f"key-{offset}") for offset in range(end, end + count)]

    def fill(self, name: str, count: int) -> None:
        for partition in range(len(self.streams[name]["partitions"])):
            self.append(name, self.numbered(name, count, partition), partition)

    def append_with_writer_token(self, name: str, token: str) -> None:
        headers = {"Content-Type": self.streams[name]["settings"]["Content-Type"], "Stream-Seq": token}
        self.node.call("POST", f"/_ds{name}", token.encode(), headers)
        self.records(name).append(record(token))
        self.ledger["writer_tokens"][name] = token

    def trim(self, name: str, start: int, partition: int = 0) -> None:
        self.node.call("POST", f"{name}?partition={partition}", b"", {"Pico-Trim-Seq": str(start)})
        self.streams[name]["partitions"][partition]["start"] = start

    def close(self, name: str) -> None:
        self.append(name, self.numbered(name, 1), headers={"Pico-Closed": "true"})
        self.streams[name]["closed"] = True

    def delete(self, name: str, has_forks: bool = False) -> None:
        self.node.call("DELETE", name)
        del self.streams[name]
        self.ledger["forks"].pop(name, None)
        self.ledger["deleted"][name] = 410 if has_forks else 404

    def produce_over_http(self, producer: str, name: str, epoch: int = 1) -> None:
        last = self.ledger["http_producers"].get(producer)
        seq = last["seq"] + 1 if last else 0
        self.append(name, self.numbered(name, 2), headers=producer_headers(producer, epoch, seq))
        end = len(self.records(name))
        self.ledger["http_producers"][producer] = {"stream": name, "epoch": epoch, "seq": seq, "next": end}

    def produce_over_kafka(self, producer: str, name: str, partition: int, codec: int = 0) -> None:
        producers, kept = self.ledger["kafka_producers"], self.records(name, partition)
        records = self.numbered(name, 3, partition)
        for index, each in enumerate(records):
            each["timestamp"], each["headers"] = 1_500_000_000_000 - index, [["by", producer]]
        with self.kafka() as kafka:
            last = producers.get(producer)
            number, sequence = (last["id"], last["sequence"] + last["count"]) if last else (kafka.new_producer(), 0)
            if not last and number in [other["id"] for other in producers.values()]:
                raise Failure(f"the Kafka producer id {number} was given out twice")
            offset = kafka.produce(name, partition, encode_batch(records, number, sequence, codec))
        expect(f"the offset of a batch for {name}", offset, len(kept))
        kept += records
        producers[producer] = {
            "stream": name,
            "partition": partition,
            "id": number,
            "codec": codec,
            "sequence": sequence,
            "offset": offset,
            "count": len(records),
        }

    def join(self, group: str, name: str, over_kafka: bool) -> None:
        if over_kafka:
            with self.kafka() as kafka:
                member, generation = kafka.join(group, name, len(self.streams[name]["partitions"]))
        else:
            body = {"subscription": [name], "sessionTimeoutMs": 300_000}
            joined = self.node.call("POST", f"/_groups/{group}/members", body).json()
            member, generation = joined["memberId"], joined["generation"]
        self.ledger["groups"][group] = {
            "over_kafka": over_kafka,
            "member": member,
            "generation": generation,
            "stream": name,
            "commits": [],
        }

    def commit(self, group: str) -> None:
        """Commits the offset before the end of each of the member's partitions."""
        state = self.ledger["groups"][group]
        name, member, generation = state["stream"], state["member"], state["generation"]
        state["commits"] = []
        for partition in range(len(self.streams[name]["partitions"])):
            offset = len(self.records(name, partition)) - 1
            metadata = f"at {offset}"
            if state["over_kafka"]:
                with self.kafka() as kafka:
                    kafka.commit(group, member, generation, name, partition, offset, metadata)
            else:
                offsets = {name: {"position": offset, "metadata": metadata}}
                body = {"memberId": member, "generation": generation, "offsets": offsets}
                self.node.call("PUT", f"/_groups/{group}/offsets", body)
            state["commits"].append({"stream": name, "partition": partition, "offset": offset, "metadata": metadata})

    def issue(self, token_id: str, name: str) -> None:
        scope = {"streams": [{"exact": name}], "ops": ["read"], "audiences": ["pico", "kafka"]}
        issued = self.node.call("POST", "/admin/tokens", {"id": token_id, "scope": scope}).json()
        self.ledger["tokens"][token_id] = {
            "token": issued["token"],
            "stream": name,
            "scope": issued["scope"],
            "revoked": False,
        }

    def revoke(self, token_id: str) -> None:
        self.node.call("DELETE", f"/admin/tokens/{token_id}")
        self.ledger["tokens"][token_id]["revoked"] = True

    def subscribe(self, subscription: str, definition: dict[str, Any], covered: Sequence[str] = ()) -> None:
        self.node.call("PUT", f"/__ds/subscriptions/{subscription}", definition, statuses=[201])
        cursors: list[Position] = [
            {"stream": name, "partition": index, "offset": len(partition["records"])}
            for name in covered
            for index, partition in enumerate(self.streams[name]["partitions"])
        ]
        self.ledger["subscriptions"][subscription] = {"definition": definition, "generation": 0, "cursors": cursors}

    def unsubscribe(self, subscription: str) -> None:
        self.node.call("DELETE", f"/__ds/subscriptions/{subscription}")
        del self.ledger["subscriptions"][subscription]

    def claim(self, subscription: str) -> Any:
        wake = self.node.call("POST", f"/__ds/subscriptions/{subscription}/claim", {"worker": WORKER}).json()
        state = self.ledger["subscriptions"][subscription]
        if wake["generation"] <= state["generation"]:
            raise Failure(f"{subscription} went from generation {state['generation']} to {wake['generation']}")
        state["generation"] = wake["generation"]
        return wake

    def acknowledge(self, subscription: str, left: Mapping[str, int]) -> None:
        """Claims, and moves each pending cursor to its end, less the records that `left` gives for its stream."""
        wake, acks = self.claim(subscription), []
        for cursor in self.ledger["subscriptions"][subscription]["cursors"]:
            name, partition = cursor["stream"], cursor["partition"]
            cursor["offset"] = max(cursor["offset"], len(self.records(name, partition)) - left.get(name, 0))
            acks.append({"stream": name[1:], "partition": partition, "offset": ds_offset(cursor["offset"])})
        body = {"wake_id": wake["wake_id"], "generation": wake["generation"], "done": True, "acks": acks}
        self.node.call("POST", f"/__ds/subscriptions/{subscription}/ack", body, bearer(wake["token"]))

    def append_from_sql(self, name: str, count: int) -> None:
        """One transaction, which creates the stream if it is missing."""
        assert self.postgres
        if name not in self.streams:
            self.note_stream(name, {"Content-Type": "text/plain"})
        if name not in self.ledger["outbox_streams"]:
            self.ledger["outbox_streams"].append(name)
        records = [record(each["body"], each["key"], [["from", "sql"]]) for each in self.numbered(name, count)]
        call = """SELECT pico.append('{}', '{body}', '{key}', '{{"from": "sql"}}', create_stream => true)"""
        sql(self.postgres, *(call.format(name, **each) for each in records))
        self.records(name).extend(records)

    def append_undeliverable(self, name: str, key: str) -> None:
        """JSON that Postgres takes, and that is nested too deep for a node."""
        assert self.postgres
        sql(self.postgres, f"SELECT pico.append('{name}', repeat('[', 1001) || repeat(']', 1001), '{key}')")
        self.ledger["undeliverable"].append(key)
