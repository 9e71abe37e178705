"""Just enough of Kafka's protocol. Unlike a real client, it can send a batch again that was acknowledged years ago."""

import base64
import functools
import gzip
import io
import socket
import struct
from collections.abc import Sequence
from typing import Any, TypedDict

from servers import Failure

PRODUCE, FETCH, OFFSET_COMMIT, OFFSET_FETCH, JOIN_GROUP, HEARTBEAT, SYNC_GROUP = 0, 1, 8, 9, 11, 12, 14
SASL_HANDSHAKE, API_VERSIONS, CREATE_TOPICS, INIT_PRODUCER_ID, SASL_AUTHENTICATE = 17, 18, 19, 22, 36
GZIP, CODEC_BITS, LOG_APPEND_TIME = 1, 7, 8
NULL_STRING = b"\xff\xff"
TIMEOUT_MS = 10_000
SESSION_MS = 1_800_000


class Record(TypedDict):
    """Bytes are held as Latin-1 text, which JSON can store. A timestamp is None if the writer was not told it."""

    key: str | None
    body: str | None
    headers: list[list[str | None]]
    timestamp: int | None


def record(body: str | None, key: str | None = None, headers: Sequence[list[str | None]] = ()) -> Record:
    return {"key": key, "body": body, "headers": list(headers), "timestamp": None}


class Refused(Failure):
    """An answer with an error code."""

    def __init__(self, api: str, code: int) -> None:
        super().__init__(f"Kafka's {api} gave the error {code}")
        self.code = code


def pack(layout: str, *numbers: int) -> bytes:
    return struct.pack(f">{layout}", *numbers)


def string(text: str) -> bytes:
    return pack("h", len(text.encode())) + text.encode()


def blob(content: bytes) -> bytes:
    return pack("i", len(content)) + content


def only(item: bytes) -> bytes:
    """An array of one."""
    return pack("i", 1) + item


def zigzag(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def field(text: str | None) -> bytes:
    return zigzag(-1) if text is None else zigzag(len(text)) + text.encode("latin-1")


@functools.cache
def crc_step(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


def crc32c(content: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in content:
        crc = crc >> 8 ^ crc_step(crc & 0xFF ^ byte)
    return crc ^ 0xFFFFFFFF


def topic_of(stream: str) -> str:
    return stream[1:].replace("/", ".")


def one_partition(stream: str, partition: int, rest: bytes = b"") -> bytes:
    return only(string(topic_of(stream)) + only(pack("i", partition) + rest))


class Reader(io.BytesIO):
    def numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f">{layout}", self.read(struct.calcsize(f">{layout}")))

    def number(self, layout: str) -> int:
        return int(self.numbers(layout)[0])

    def string(self) -> str:
        return self.read(max(self.number("h"), 0)).decode()

    def blob(self) -> bytes:
        return self.read(max(self.number("i"), 0))

    def zigzag(self) -> int:
        number = shift = 0
        while (byte := self.number("B")) & 0x80:
            number, shift = number | (byte & 0x7F) << shift, shift + 7
        number |= byte << shift
        return number >> 1 ^ -(number & 1)

    def field(self) -> str | None:
        length = self.zigzag()
        return None if length < 0 else self.read(length).decode("latin-1")

    def succeed(self, api: str) -> None:
        if code := self.number("h"):
            raise Refused(api, code)

    def enter_partition(self) -> None:
        """Skips to what an answer about one partition says of it."""
        self.number("i")
        self.string()
        self.numbers("ii")


def encode_batch(records: Sequence[Record], producer: int, sequence: int, codec: int = 0) -> bytes:
    times, content = [each["timestamp"] or 0 for each in records], b""
    for index, each in enumerate(records):
        body = b"\0" + zigzag(times[index] - times[0]) + zigzag(index) + field(each["key"]) + field(each["body"])
        body += zigzag(len(each["headers"])) + b"".join(field(part) for header in each["headers"] for part in header)
        content += zigzag(len(body)) + body
    summed = pack("hiqqqhii", codec, len(records) - 1, times[0], max(times), producer, 0, sequence, len(records))
    summed += gzip.compress(content, mtime=0) if codec == GZIP else content
    return pack("q", 0) + blob(pack("ibI", -1, 2, crc32c(summed)) + summed)


def decode_batches(content: bytes) -> dict[int, Record]:
    batches, records = Reader(content), dict[int, Record]()
    while batches.tell() < len(content):
        base, batch = batches.number("q"), Reader(batches.blob())
        _, _, crc = batch.numbers("ibI")
        if crc != crc32c(batch.getvalue()[batch.tell() :]):
            raise Failure(f"the fetched batch at {base} fails its checksum")
        attributes, _, first_time, last_time, _, _, _, count = batch.numbers("hiqqqhii")
        if attributes & CODEC_BITS == GZIP:
            batch = Reader(gzip.decompress(batch.read()))
        for _ in range(count):
            each = Reader(batch.read(batch.zigzag())[1:])
            time, offset, key, body = first_time + each.zigzag(), base + each.zigzag(), each.field(), each.field()
            records[offset] = record(body, key, [[each.field(), each.field()] for _ in range(each.zigzag())])
            records[offset]["timestamp"] = last_time if attributes & LOG_APPEND_TIME else time
    return records


class Kafka:
    """A connection to one broker, authenticated with a token."""

    def __init__(self, broker: str, token: str) -> None:
        host, _, port = broker.partition(":")
        user = base64.urlsafe_b64decode(token.partition(".")[0] + "==").decode()
        self.socket = socket.create_connection((host, int(port)), timeout=30)
        try:
            self.call(SASL_HANDSHAKE, 1, string("PLAIN")).succeed("SaslHandshake")
            self.call(SASL_AUTHENTICATE, 0, blob(f"\0{user}\0{token}".encode())).succeed("SaslAuthenticate")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.socket.close()

    def receive(self, size: int) -> Reader:
        content = b""
        while len(content) < size:
            if not (more := self.socket.recv(size - len(content))):
                raise ConnectionError("the broker closed the connection")
            content += more
        return Reader(content)

    def call(self, api: int, version: int, body: bytes) -> Reader:
        self.socket.sendall(blob(pack("hhi", api, version, 0) + string("release") + body))
        answer = self.receive(self.receive(4).number("i"))
        answer.number("i")
        return answer

    def versions(self) -> dict[int, range]:
        answer = self.call(API_VERSIONS, 0, b"")
        answer.succeed("ApiVersions")
        rows = [answer.numbers("hhh") for _ in range(answer.number("i"))]
        return {api: range(lowest, highest + 1) for api, lowest, highest in rows}

    def create_topic(self, stream: str, partitions: int) -> None:
        topic = string(topic_of(stream)) + pack("ihii", partitions, 1, 0, 0)
        answer = self.call(CREATE_TOPICS, 2, only(topic) + pack("ib", TIMEOUT_MS, 0))
        answer.numbers("ii")
        answer.string()
        answer.succeed("CreateTopics")

    def new_producer(self) -> int:
        answer = self.call(INIT_PRODUCER_ID, 0, NULL_STRING + pack("i", TIMEOUT_MS))
        answer.number("i")
        answer.succeed("InitProducerId")
        return answer.number("q")

    def produce(self, stream: str, partition: int, batch: bytes) -> int:
        """Gives the offset of the batch's first record."""
        body = NULL_STRING + pack("hi", -1, TIMEOUT_MS) + one_partition(stream, partition, blob(batch))
        answer = self.call(PRODUCE, 3, body)
        answer.enter_partition()
        answer.succeed("Produce")
        return answer.number("q")

    def fetch(self, stream: str, partition: int, start: int) -> dict[int, Record]:
        """The records from `start` to the end, by offset."""
        records = dict[int, Record]()
        while True:
            wanted = one_partition(stream, partition, pack("qi", start, 1 << 20))
            answer = self.call(FETCH, 4, pack("iiiib", -1, 0, 0, 1 << 20, 0) + wanted)
            answer.number("i")
            answer.enter_partition()
            answer.succeed("Fetch")
            _, _, aborted = answer.numbers("qqi")
            answer.read(16 * max(aborted, 0))
            page = {offset: each for offset, each in decode_batches(answer.blob()).items() if offset >= start}
            if not page:
                return records
            records |= page
            start = max(page) + 1

    def join(self, group: str, stream: str, partitions: int) -> tuple[str, int]:
        """Becomes a group's only member, with all of a stream. Gives the member's id and the generation."""
        topic, no_user_data = string(topic_of(stream)), pack("i", -1)
        protocol = string("range") + blob(pack("h", 0) + only(topic) + no_user_data)
        body = string(group) + pack("i", SESSION_MS) + string("") + string("consumer") + only(protocol)
        answer = self.call(JOIN_GROUP, 0, body)
        answer.succeed("JoinGroup")
        generation, _, _, member = answer.number("i"), answer.string(), answer.string(), answer.string()
        assignment = pack("h", 0) + only(topic + pack(f"i{partitions}i", partitions, *range(partitions))) + no_user_data
        body = string(group) + pack("i", generation) + string(member) + only(string(member) + blob(assignment))
        self.call(SYNC_GROUP, 0, body).succeed("SyncGroup")
        return member, generation

    def heartbeat(self, group: str, member: str, generation: int) -> None:
        self.call(HEARTBEAT, 0, string(group) + pack("i", generation) + string(member)).succeed("Heartbeat")

    def commit(
        self, group: str, member: str, generation: int, stream: str, partition: int, offset: int, metadata: str
    ) -> None:
        body = string(group) + pack("i", generation) + string(member) + pack("q", -1)
        answer = self.call(
            OFFSET_COMMIT, 2, body + one_partition(stream, partition, pack("q", offset) + string(metadata))
        )
        answer.enter_partition()
        answer.succeed("OffsetCommit")

    def committed(self, group: str, stream: str, partition: int) -> tuple[int, str]:
        answer = self.call(OFFSET_FETCH, 1, string(group) + one_partition(stream, partition))
        answer.enter_partition()
        offset, metadata = answer.number("q"), answer.string()
        answer.succeed("OffsetFetch")
        return offset, metadata
