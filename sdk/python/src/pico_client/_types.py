"""The values that calls take and return. They are the same for the sync and the async client."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, Literal, TypeAlias

from ._codecs import Codec, T

Position: TypeAlias = int | Literal["earliest", "now", "snapshot"] | datetime
"""Where a read begins: a `seq`, the oldest record kept, the end, the latest snapshot, or a time."""

Headers: TypeAlias = Mapping[str, str | bytes | None] | Sequence[tuple[str, str | bytes | None]]


@dataclass(frozen=True)
class NewRecord(Generic[T]):
    """A value with a key or headers. Whatever takes a value takes this too."""

    value: T
    key: str | bytes | None = None
    headers: Headers = ()


@dataclass(frozen=True)
class Tombstone:
    """A record with no body, which removes its key from a compacted stream."""

    key: str | bytes
    headers: Headers = ()


Writable: TypeAlias = T | NewRecord[T] | Tombstone


@dataclass(frozen=True)
class Record(Generic[T]):
    """A record that was read. `body` is None for a tombstone."""

    seq: int
    timestamp_ms: int
    key: bytes | None
    headers: tuple[tuple[str, bytes | None], ...]
    body: bytes | None
    _codec: Codec[T] = field(repr=False, compare=False)

    @cached_property
    def value(self) -> T:
        """The decoded body. It is decoded on first use, so one bad record does not end a reader or a worker."""
        if self.body is None:
            raise ValueError(f"record {self.seq} is a tombstone, and has no value")
        return self._codec.decode(self.body)


@dataclass(frozen=True)
class Page(Generic[T]):
    """Records, oldest first."""

    records: list[Record[T]]
    next_seq: int
    """Where the next read begins. `seq` can have gaps, so do not count records."""
    prev_seq: int | None
    """In a page from `last`, the `before` of the page before it. None at the stream's start."""
    up_to_date: bool
    closed: bool
    """Whether the page reaches the end of a closed stream."""
    stream_id: str


@dataclass(frozen=True)
class Appended:
    """Where an append's records are."""

    start_seq: int
    next_seq: int
    partition: int


@dataclass(frozen=True)
class Part:
    """One stream's share of an atomic append. Made by `Stream.part`."""

    _fields: Mapping[str, Any]


@dataclass(frozen=True)
class StreamInfo:
    """The `seq`s are None for a stream with several partitions, unless one of them was asked."""

    id: str
    content_type: str
    partitions: int
    closed: bool
    start_seq: int | None
    next_seq: int | None


@dataclass(frozen=True)
class ListedStream:
    name: str
    id: str
    content_type: str
    partitions: int
    closed: bool
    attributes: dict[str, Any]
    created_ms: int
    appended_ms: int
    forked_from: str | None


@dataclass(frozen=True)
class Deleted:
    """What a delete by prefix did."""

    count: int
    forks: list[str]
    """Streams elsewhere that descend from deleted ones, and so may still hold their records."""
    other_forks: int
    """How many more of those there are, which the token may not see."""


@dataclass(frozen=True)
class WatchEvent(Generic[T]):
    """One partition's next records, or the news that a stream was closed or deleted, which may come twice."""

    stream: str
    records: list[Record[T]]
    stream_id: str | None
    """None if `deleted`, as is `next_seq`."""
    partition: int
    next_seq: int | None
    up_to_date: bool
    closed: bool
    trimmed: bool
    """Records before these may have been trimmed before the watch got to them."""
    deleted: bool


@dataclass(frozen=True)
class Job(Generic[T]):
    """One record, as a worker's handler gets it. `attempt` is 1 unless the record has failed before."""

    stream: str
    partition: int
    record: Record[T]
    attempt: int


@dataclass(frozen=True)
class Pending:
    """A subscription's work in one partition: the records from `start_seq`, and below `end_seq`."""

    stream: str
    partition: int
    start_seq: int
    end_seq: int
    attempt: int
