"""Follows many streams on one connection. The cursor moves only as an event is handed out."""

import json
from collections.abc import Mapping
from typing import Generic, Literal, TypeAlias

from typing_extensions import Self

from .._codecs import Codec, T
from .._errors import refusal
from .._http import Request, json_body, parsing, stream_name
from .._records import from_json
from .._sse import Event
from .._types import WatchEvent
from .events import Events

Start: TypeAlias = int | Literal["earliest", "now"] | tuple[int, str]


def _start_field(start: Start) -> object:
    if isinstance(start, tuple):
        seq, stream_id = start
        return {"seq": seq, "stream_id": stream_id}
    if start == "now" or (type(start) is int and start >= 0):
        return start
    if start == "earliest":
        return -1
    raise ValueError(f"a watch begins at a seq from 0, (seq, stream_id), 'earliest' or 'now', not {start!r}")


class AsyncWatch(Generic[T]):
    """An endless iterator of what happens in many streams. Made by `AsyncClient.watch`.

    It outlasts any outage, and misses and repeats no record. As a context manager it connects on entry, so that all
    that is appended inside the block is in the watch, and disconnects on exit.
    """

    def __init__(
        self, events: Events, streams: Mapping[str, Start], prefix: str | None, cursor: str | None, codec: Codec[T]
    ) -> None:
        if not isinstance(streams, Mapping):
            raise TypeError('the streams of a watch are a dict of names and positions, such as {"/a": "now"}')
        if not streams and prefix is None:
            raise ValueError("a watch needs streams or a prefix")
        self._streams = {stream_name(name): _start_field(start) for name, start in streams.items()}
        self._events, self._prefix, self._cursor, self._codec = events, prefix, cursor or None, codec
        self._has_begun = False

    @property
    def cursor(self) -> str | None:
        """Stands for the events so far. A watch of the same streams and prefix can resume from it."""
        return self._cursor

    async def __aenter__(self) -> Self:
        # An answer begins with its cursor alone.
        if not self._has_begun and (event := await self._receive()):
            self._cursor = event.id or self._cursor
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> WatchEvent[T]:
        while event := await self._receive():
            news = self._decode(event) if event.kind == "data" else None
            self._cursor = event.id or self._cursor
            if news:
                return news
        raise StopAsyncIteration

    def close(self) -> None:
        """Ends the iteration, also one that is waiting in another thread or task."""
        self._events.close()

    def _resume(self) -> Request:
        # A cursor can be too long for a header or a URL.
        body = json_body(streams=self._streams, prefix=self._prefix, cursor=self._cursor)
        return Request("POST", "/_watch", body=body)

    async def _receive(self) -> Event | None:
        event = await self._events.next(self._resume)
        self._has_begun = True
        if event and event.kind == "error":
            self.close()
            with parsing():
                # An event has no status, and this one says that asking again will not help.
                raise refusal(400, json.loads(event.data), "the watch has failed")
        return event

    def _decode(self, event: Event) -> WatchEvent[T]:
        with parsing():
            data = json.loads(event.data)
            return WatchEvent(
                stream=data["stream"],
                records=from_json(data["records"], self._codec),
                stream_id=data.get("stream_id"),
                partition=data.get("partition", 0),
                next_seq=data.get("next_seq"),
                up_to_date=data.get("up_to_date", False),
                closed=data.get("closed", False),
                trimmed=data.get("trimmed", False),
                deleted=data.get("deleted", False),
            )
