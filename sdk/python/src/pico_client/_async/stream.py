"""The calls on one stream."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Generic

import httpx

from .._codecs import Codec, T
from .._errors import GoneError, MatchFailedError, NotFoundError
from .._http import (
    Fields,
    Request,
    flag,
    json_body,
    milliseconds,
    number,
    parsing,
    position_query,
    stream_name,
    unix_ms,
    url_path,
)
from .._numbering import Tag, numbering, random_id
from .._records import BATCH_TYPE, from_batch, to_batch, to_binary, to_json
from .._types import Appended, Page, Part, Position, Record, StreamInfo, Writable
from .events import Events
from .producer import AsyncProducer
from .reader import AsyncReader
from .runtime import Returned, resolve
from .transport import Transport

_PAGE_BYTES = 1 << 20


class AsyncStream(Generic[T]):
    """A handle on a stream of values of type `T`, which need not exist yet. Made by `AsyncClient.stream`."""

    def __init__(self, transport: Transport, name: str, codec: Codec[T], partition: int | None = None) -> None:
        self._transport, self._codec, self._partition = transport, codec, partition
        self._name = stream_name(name)
        self._path = url_path(self._name)

    def __repr__(self) -> str:
        partition = "" if self._partition is None else f", partition {self._partition}"
        return f"<{type(self).__name__} {self._name}{partition}>"

    @property
    def name(self) -> str:
        return self._name

    def partition(self, index: int) -> "AsyncStream[T]":
        """A handle on one partition. With several, all but an append whose records have keys needs one."""
        return AsyncStream(self._transport, self._name, self._codec, index)

    async def create(
        self,
        *,
        attributes: Mapping[str, Any] | None = None,
        partitions: int | None = None,
        compact: bool = False,
        ttl: int | None = None,
        expires_at: datetime | None = None,
        retention: float | None = None,
        retention_bytes: int | None = None,
    ) -> bool:
        """Returns whether the stream is new. One that exists with other settings is a `ConflictError`.

        It is deleted after `ttl` idle seconds, or at `expires_at`. It keeps a record for `retention` seconds.
        """
        headers = {
            "Content-Type": self._codec.content_type,
            "Pico-Partitions": partitions,
            "Pico-Compact": compact,
            "Pico-TTL": ttl,
            "Pico-Expires-At": unix_ms(expires_at) if expires_at else None,
            "Pico-Retention-Ms": milliseconds(retention),
            "Pico-Retention-Bytes": retention_bytes,
        }
        return await self._put(headers, attributes)

    async def fork(
        self, name: str, *, at: int | None = None, attributes: Mapping[str, Any] | None = None
    ) -> "AsyncStream[T]":
        """Makes and returns a stream that begins with this one's records below `at`, by default all of them."""
        fork = AsyncStream(self._transport, name, self._codec)
        await fork._put({"Pico-Forked-From": self._path, "Pico-Fork-Seq": at}, attributes)
        return fork

    async def info(self) -> StreamInfo | None:
        """None if there is no such stream."""
        try:
            response = await self._transport.send(Request("HEAD", self._path, {"partition": self._partition}))
        except (NotFoundError, GoneError):
            return None
        with parsing():
            return StreamInfo(
                id=response.headers["Pico-Stream-Id"],
                content_type=response.headers["Content-Type"],
                partitions=number(response, "Pico-Partitions") or 1,
                closed=flag(response, "Pico-Closed"),
                start_seq=number(response, "Pico-Start-Seq"),
                next_seq=number(response, "Pico-Next-Seq"),
            )

    async def attributes(self) -> dict[str, Any]:
        attributes, _ = await self._attributes("GET")
        return attributes

    async def update_attributes(
        self, patch: Mapping[str, Any] | Callable[[dict[str, Any]], Returned[Mapping[str, Any]]]
    ) -> dict[str, Any]:
        """Merges `patch` into the attributes, where None removes a key, and returns them all.

        A function makes the patch from the present attributes, and is called again if those change meanwhile.
        """
        if not callable(patch):
            return await self._merge(patch, None)
        while True:
            present, etag = await self._attributes("GET")
            change: Mapping[str, Any] = await resolve(patch(present))
            try:
                return await self._merge(change, etag)
            except MatchFailedError as error:
                # The change in its way may be this one, from an attempt whose answer was lost.
                if error.may_have_happened:
                    raise

    async def append(
        self,
        *records: Writable[T],
        match_seq: int | None = None,
        create: bool = False,
        close: bool = False,
        snapshot: bool = False,
    ) -> Appended:
        """Stores all of the records or none, and returns when they are durable.

        With `match_seq`, it does so only if the stream ends there. `create` makes a missing stream, `close` closes it
        after these records, and `snapshot` marks the first as standing for all before it.
        """
        if not records:
            raise ValueError("an append needs a record")
        batch = to_batch([to_binary(record, self._codec) for record in records])
        headers = {"Pico-Match-Seq": match_seq, "Pico-Closed": close, "Pico-Snapshot": snapshot}
        response = await self._transport.append({self._name}, self._append_request(batch, create, headers))
        with parsing(wrote=True):
            partition = number(response, "Pico-Partition") or self._partition or 0
            # The answer to a retry has no Pico-Start-Seq.
            next_seq = int(response.headers["Pico-Next-Seq"])
            return Appended(next_seq - len(records), next_seq, partition)

    def part(
        self, *records: Writable[T], match_seq: int | None = None, create: bool = False, close: bool = False
    ) -> Part:
        """This stream's share of `AsyncClient.append_all`. The options are those of `append`."""
        fields = {
            "stream": self._name,
            "partition": self._partition,
            "records": [to_json(record, self._codec) for record in records],
            "match_seq": match_seq,
            "create": {"content_type": self._codec.content_type} if create else None,
            "close": close,
        }
        return Part({name: value for name, value in fields.items() if value is not None})

    def producer(
        self,
        *,
        create: bool = False,
        id: str | None = None,
        linger: float = 0.005,
        batch_bytes: int = 1 << 20,
    ) -> AsyncProducer[T]:
        """A producer for one partition. A batch waits up to `linger` seconds to grow to `batch_bytes`.

        It fences the producers of its `id` that were made before it, by the clock. That is random by default.
        """
        if not (0 <= linger <= 3600 and batch_bytes > 0):
            raise ValueError("linger is from 0 to 3600 seconds, and batch_bytes above 0")
        if id is not None and not (id and id.isprintable() and id == id.strip()):
            raise ValueError(f"a producer's id is printable text with no space around it, not {id!r}")
        producer_id, epoch = id or random_id(), numbering().next_epoch()

        def make_request(batch: bytes, seq: int) -> Request:
            return self._append_request(batch, create and seq == 0, Tag(producer_id, epoch, seq).headers)

        return AsyncProducer(self._transport, make_request, self._codec, linger, batch_bytes)

    async def read(
        self, start: Position = "earliest", *, count: int | None = None, stream_id: str | None = None
    ) -> Page[T]:
        """One page of up to `count` records and about 1 MiB, without waiting for new ones.

        With `stream_id`, it is a `GoneError` if the name now belongs to another stream.
        """
        if count is not None and count < 1:
            raise ValueError("count is at least 1")
        return await self._page({**position_query(start), "count": count, "bytes": _PAGE_BYTES, "stream_id": stream_id})

    async def last(self, count: int, *, before: int | None = None) -> Page[T]:
        """The newest `count` records, oldest first. To scroll back, give a page's `prev_seq` as `before`."""
        return await self._page({"last": count, "before": before})

    async def scan(self, start: Position = "earliest") -> AsyncIterator[Record[T]]:
        """Every record from `start` to the stream's present end."""
        page = await self.read(start)
        while True:
            for record in page.records:
                yield record
            if page.up_to_date:
                return
            page = await self.read(page.next_seq, stream_id=page.stream_id)

    def follow(self, start: Position = "earliest", *, stream_id: str | None = None) -> AsyncReader[T]:
        """Every record from `start` on, as it comes, until the stream is closed. `stream_id` is as in `read`."""
        events = Events(self._transport)
        return AsyncReader(events, self._path, self._partition, self._codec, position_query(start), stream_id)

    async def trim(self, before: int) -> None:
        """Drops the records below that `seq`."""
        query = {"partition": self._partition}
        await self._transport.send(Request("POST", self._path, query, {"Pico-Trim-Seq": before}))

    async def close(self) -> None:
        """Ends the stream for good, for all clients. It stays readable, and its readers stop at its end."""
        await self._transport.send(Request("POST", self._path, headers={"Pico-Closed": True}))

    async def delete(self) -> None:
        """Deletes the stream with all its partitions, if it exists."""
        with suppress(NotFoundError, GoneError):
            await self._transport.send(Request("DELETE", self._path))

    async def _put(self, headers: Fields, attributes: Mapping[str, Any] | None) -> bool:
        body = json_body(attributes=dict(attributes)) if attributes else b""
        response = await self._transport.send(Request("PUT", self._path, headers=headers, body=body))
        return response.status_code == httpx.codes.CREATED

    async def _merge(self, patch: Mapping[str, Any], etag: str | None) -> dict[str, Any]:
        attributes, _ = await self._attributes("PATCH", json_body(attributes=dict(patch)), etag)
        return attributes

    async def _attributes(self, method: str, body: bytes = b"", etag: str | None = None) -> tuple[dict[str, Any], str]:
        """The attributes after a request, and their ETag."""
        request = Request(method, f"/_streams{self._path}", headers={"If-Match": etag}, body=body)
        response = await self._transport.send(request)
        with parsing(wrote=request.writes):
            return dict(response.json()["attributes"]), response.headers["ETag"]

    def _append_request(self, batch: bytes, create: bool, headers: Fields) -> Request:
        headers = {
            **headers,
            "Content-Type": BATCH_TYPE,
            "Pico-Create": create,
            "Pico-Content-Type": self._codec.content_type if create else None,
        }
        return Request("POST", self._path, {"partition": self._partition}, headers, batch)

    async def _page(self, query: Fields) -> Page[T]:
        query = {**query, "partition": self._partition, "format": "binary"}
        response = await self._transport.send(Request("GET", self._path, query))
        with parsing():
            return Page(
                records=from_batch(response.content, self._codec),
                next_seq=int(response.headers["Pico-Next-Seq"]),
                prev_seq=number(response, "Pico-Prev-Seq"),
                up_to_date=flag(response, "Pico-Up-To-Date"),
                closed=flag(response, "Pico-Closed"),
                stream_id=response.headers["Pico-Stream-Id"],
            )
