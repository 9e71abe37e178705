"""Work queues: creating one, and the loop of a worker."""

import math
import time
import uuid
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Generic, Literal

from .._codecs import Codec, T
from .._errors import PicoError
from .._http import Request, json_body, milliseconds, parsing, url_path
from .._types import Job
from .runtime import Event, Returned, check_callback
from .transport import Transport
from .wake import Wake

# How long a claim waits for work, and so how long an idle worker may take to stop.
_CLAIM_WAIT = 1.0
# A worker claims more streams while it finishes them within this time, and otherwise leaves them to others.
_WAKE_AIM = 0.1
_STREAMS_MAX = 128


def _time_field(position: Literal["earliest", "now"] | datetime) -> str:
    return position.astimezone().isoformat() if isinstance(position, datetime) else position


class AsyncSubscription(Generic[T]):
    """A handle on a subscription, which need not exist yet. Made by `AsyncClient.subscription`."""

    def __init__(self, transport: Transport, id: str, codec: Codec[T]) -> None:
        if not id or "/" in id:
            raise ValueError(f"a subscription's id is not empty and has no slash, unlike {id!r}")
        self._transport, self._codec = transport, codec
        self._path = f"/__ds/subscriptions/{url_path(id)}"

    async def create(
        self,
        pattern: str | None = None,
        *,
        streams: Sequence[str] | None = None,
        start: Literal["earliest", "now"] | datetime = "now",
        shared: bool = True,
        lease: float = 30,
        retry_delay: float = 1,
        max_attempts: int | None = None,
        dead_letter_stream: str | None = None,
        webhook_url: str | None = None,
    ) -> bool:
        """Makes a work queue, and returns whether it is new. One with another definition is a `ConflictError`.

        It covers `streams`, and those that fit `pattern`, where `*` stands for one segment of a name and `**` for any
        number. Unless it is `shared`, one worker has records at a time. A dead worker's streams wait for `lease`
        seconds. A record that fails comes again after `retry_delay` seconds, which doubles each time, until
        `max_attempts` retries send it to `dead_letter_stream`. The server calls a `webhook_url` in place of workers.
        """
        body = json_body(
            type="webhook" if webhook_url else "pull-wake",
            webhook={"url": webhook_url} if webhook_url else None,
            pattern=pattern,
            streams=streams,
            shared=shared,
            lease_ttl_ms=milliseconds(lease),
            retry_delay_ms=milliseconds(retry_delay),
            max_attempts=max_attempts,
            dead_letter_stream=dead_letter_stream,
            **{"from": _time_field(start)},
        )
        response = await self._transport.send(Request("PUT", self._path, body=body))
        return response.status_code == 201

    async def seek(self, to: Literal["earliest", "now"] | datetime) -> None:
        """Moves every cursor, so that records come again or are passed over."""
        await self._transport.send(Request("POST", f"{self._path}/seek", body=json_body(to=_time_field(to))))

    async def delete(self) -> None:
        """Deletes the subscription with its cursors, if it exists."""
        await self._transport.send(Request("DELETE", self._path))

    async def work(self, handler: Callable[[Job[T]], Returned[object]], *, stop: Event | None = None) -> None:
        """Calls `handler` for one record at a time, through any outage, until `stop` is set.

        Returning acknowledges the record. An exception makes it a failure: it comes again later, and the rest of its
        stream waits for it. Each record comes at least once, and in its stream's order. The lease is renewed while
        the handler runs. To work on several streams at once, run this in several threads or tasks.
        """
        if not callable(handler):
            raise TypeError("a worker needs a function to call")
        check_callback(handler)
        stop = stop or Event()
        worker, max_streams = f"python-{uuid.uuid4().hex[:16]}", 1
        while not stop.is_set():
            if claimed := await self._claim(worker, max_streams, stop):
                began = time.monotonic()
                await Wake(self._transport, self._path, self._codec, claimed).work(handler, stop)
                was_quick = time.monotonic() - began < _WAKE_AIM
                max_streams = min(max_streams * 2, _STREAMS_MAX) if was_quick else max(max_streams // 2, 1)

    async def _claim(self, worker: str, max_streams: int, stop: Event) -> dict[str, Any] | None:
        body = json_body(worker=worker, max_streams=max_streams, records=True, wait_ms=milliseconds(_CLAIM_WAIT))
        request = Request("POST", f"{self._path}/claim", body=body)
        try:
            response = await self._transport.send(request, retry_for=math.inf, abandoned=stop.is_set)
        except PicoError as error:
            if stop.is_set() or error.code in ("no_pending_work", "already_claimed"):
                return None
            raise
        with parsing():
            return dict(response.json())
