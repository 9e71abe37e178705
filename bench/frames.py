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


def fetch(topic: str, offset: int) -> bytes:
    """Of partition 0, with the Java client's default sizes."""
    limits = struct.pack(">iiiib", -1, 500, 1, 50 * MIB, 0)
    return kafka_request(1, 4, limits + struct.pack(">i", 1) + string(topic) + struct.pack(">iiqi", 1, 0, offset, MIB))


def produce(topic: str, batches: Sequence[bytes]) -> bytes:
    """A batch for each partition from 0, with acks=all."""
    parts = b"".join(struct.pack(">i", partition) + sized(batch) for partition, batch in enumerate(batches))
    return kafka_request(0, 8, struct.pack(">hhii", -1, -1, 30_000, 1) + string(topic) + array(len(batches), parts))


def success(topic: str, partitions: int = 1) -> bytes:
    """The bytes by which the answer to a fetch or a produce says that partition 0 had no error."""
    return string(topic) + array(partitions, struct.pack(">ih", 0, 0))


def array(count: int, items: bytes) -> bytes:
    return struct.pack(">i", count) + items


def batch() -> bytes:
    """One record with no key, and the value `x`."""
    record = b"\x0e\x00\x00\x00\x01\x02x\x00"
    checked = struct.pack(">hiqqqhi", 0, 0, 0, 0, -1, -1, -1) + array(1, record)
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
