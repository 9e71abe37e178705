"""Kafka and HTTP/2 requests as bytes, for clients that no library would let misbehave."""

import struct
from collections.abc import Iterable, Sequence

from servers import HOST, MIB


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def sized(content: bytes) -> bytes:
    return struct.pack(">i", len(content)) + content


def kafka_request(key: int, version: int, body: bytes) -> bytes:
    return sized(struct.pack(">hhi", key, version, 0) + string("bench") + body)


def api_versions() -> bytes:
    return kafka_request(18, 0, b"")


def fetch(topic: str, offset: int, partitions: int = 1, wait_ms: int = 500) -> bytes:
    """Of each partition from 0, with the Java client's default sizes."""
    limits = struct.pack(">iiiib", -1, wait_ms, 1, 50 * MIB, 0)
    parts = b"".join(struct.pack(">iqi", partition, offset, MIB) for partition in range(partitions))
    return kafka_request(1, 4, limits + array(1, string(topic) + array(partitions, parts)))


def produce(topic: str, batches: Sequence[bytes]) -> bytes:
    """A batch for each partition from 0, with acks=all."""
    parts = b"".join(struct.pack(">i", partition) + sized(batch) for partition, batch in enumerate(batches))
    return kafka_request(0, 8, struct.pack(">hhii", -1, -1, 30_000, 1) + string(topic) + array(len(batches), parts))


def success(topic: str, partitions: int = 1) -> bytes:
    """The bytes by which the answer to a fetch or a produce says that partition 0 had no error."""
    return string(topic) + array(partitions, struct.pack(">ih", 0, 0))


def array(count: int, items: bytes) -> bytes:
    return struct.pack(">i", count) + items


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def batch(count: int = 1) -> bytes:
    """Records with no key, and the value `x`."""
    records = (b"\x00\x00" + varint(2 * delta) + b"\x01\x02x\x00" for delta in range(count))
    checked = struct.pack(">hiqqqhi", 0, count - 1, 0, 0, -1, -1, -1)
    checked += array(count, b"".join(varint(2 * len(record)) + record for record in records))
    return struct.pack(">q", 0) + sized(struct.pack(">ibI", -1, 2, crc32c(checked)) + checked)


def crc32c(content: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def http2_frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def http2_gets(paths: Iterable[str]) -> bytes:
    """A connection's preface and a GET of each path, which must be under 127 bytes."""
    headers, settings, ends_stream_and_headers = 1, 4, 5
    frames = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", http2_frame(settings, 0, 0, b"")]
    for number, path in enumerate(paths):
        # By their places in HPACK's static table: GET, http, and the names :path and :authority.
        block = bytes([0x82, 0x86, 4, len(path)]) + path.encode() + bytes([1, len(HOST)]) + HOST.encode()
        frames.append(http2_frame(headers, ends_stream_and_headers, 2 * number + 1, block))
    return b"".join(frames)
