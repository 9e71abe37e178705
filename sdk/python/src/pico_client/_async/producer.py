"""Batches records and keeps several requests in flight, and still stores each record once and in order.

Each batch has a number, by which the node drops a repeat and refuses a gap. So if one fails, no later one is stored.
"""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic

from typing_extensions import Self

from .._codecs import Codec, T
from .._errors import PicoError
from .._http import Request, parsing
from .._records import to_batch, to_binary
from .._types import Writable
from .runtime import Lock, Monitor, spawn
from .transport import Transport

# A node remembers where it put a producer's last five requests.
_IN_FLIGHT_MAX = 5
_QUEUED_MAX = 2
_BATCH_RECORDS_MAX = 10_000
_GAP_CAUSES = "its keys lead to several partitions, the stream was made again, or it was idle for too long"


@dataclass
class Batch:
    number: int
    due_at: float
    records: list[bytes] = field(default_factory=list)
    size_bytes: int = 0
    is_sealed: bool = False


class AsyncProducer(Generic[T]):
    """Made by `AsyncStream.producer`. Leaving its block flushes it. Threads or tasks may share one.

    A request that fails for good ends the producer: from then on, `send` and `flush` raise its error.
    """

    def __init__(
        self,
        transport: Transport,
        make_request: Callable[[bytes, int], Request],
        codec: Codec[T],
        linger: float,
        batch_bytes: int,
    ) -> None:
        self._transport, self._make_request, self._codec = transport, make_request, codec
        self._linger, self._batch_bytes = linger, batch_bytes
        # Under asyncio it is fair, so calls of `send` that wait keep their order, and a flush covers them.
        self._calling = Lock()
        # The monitor guards all that follows.
        self._changed = Monitor()
        self._queue: deque[Batch] = deque()
        self._senders = 0
        self._batches_opened = self._batches_stored = self._records_stored = 0
        self._error: Exception | None = None

    @property
    def stored(self) -> int:
        """How many records are durable. After an error the rest are not, unless it says `may_have_happened`."""
        return self._records_stored

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _type: object, raised: BaseException | None, _traceback: object) -> None:
        try:
            # An interrupt or a cancellation does not wait for the node.
            if raised is None or (isinstance(raised, Exception) and raised is not self._error):
                await self.flush()
        finally:
            self._end(RuntimeError("the producer is closed"))

    async def send(self, record: Writable[T], /) -> None:
        """Queues a record. This waits only while the node is behind, and queues nothing if it is cancelled."""
        encoded = to_binary(record, self._codec)
        async with self._calling:
            while not self._try_to_queue(encoded):
                with self._changed:
                    await self._changed.wait_for(lambda: len(self._queue) < _QUEUED_MAX or self._has_ended())

    async def flush(self) -> None:
        """Waits until every record that was sent is durable."""
        async with self._calling:
            with self._changed:
                opened = self._batches_opened
                if self._queue:
                    self._seal(self._queue[-1])
        with self._changed:
            await self._changed.wait_for(lambda: self._batches_stored >= opened or self._has_ended())
            if self._error and self._batches_stored < opened:
                raise self._error

    def _try_to_queue(self, encoded: bytes) -> bool:
        with self._changed:
            if self._error:
                raise self._error
            batch = self._queue[-1] if self._queue else None
            if batch and not batch.is_sealed and batch.size_bytes + len(encoded) > self._batch_bytes:
                self._seal(batch)
            if not batch or batch.is_sealed:
                if len(self._queue) >= _QUEUED_MAX:
                    return False
                batch = self._open()
            batch.records.append(encoded)
            batch.size_bytes += len(encoded)
            if len(batch.records) >= _BATCH_RECORDS_MAX:
                self._seal(batch)
            return True

    def _open(self) -> Batch:
        batch = Batch(self._batches_opened, time.monotonic() + self._linger)
        self._batches_opened += 1
        self._queue.append(batch)
        if self._senders < _IN_FLIGHT_MAX:
            self._senders += 1
            spawn(self._send_batches)
        return batch

    def _seal(self, batch: Batch) -> None:
        batch.is_sealed = True
        self._changed.notify_all()

    def _has_ended(self) -> bool:
        return self._error is not None

    def _end(self, error: Exception) -> None:
        with self._changed:
            self._error = self._error or error
            self._changed.notify_all()

    async def _send_batches(self) -> None:
        """One of the senders, each of which has one request in flight. It ends when there is nothing to send."""
        try:
            while batch := await self._take():
                await self._deliver(batch)
        except Exception as error:  # noqa: BLE001 - `send` and `flush` raise it.
            if isinstance(error, PicoError) and error.code == "sequence_gap":
                error.args = (f"{error}: {_GAP_CAUSES}",)
            self._end(error)

    async def _take(self) -> Batch | None:
        with self._changed:
            while self._queue and not self._error:
                if self._queue[0].is_sealed or time.monotonic() >= self._queue[0].due_at:
                    self._changed.notify_all()
                    return self._queue.popleft()
                await self._changed.wait_for(
                    lambda: not self._queue or self._queue[0].is_sealed or self._has_ended(),
                    self._queue[0].due_at - time.monotonic(),
                )
            self._senders -= 1
            return None

    async def _deliver(self, batch: Batch) -> None:
        request = self._make_request(to_batch(batch.records), batch.number)
        was_next = self._batches_stored == batch.number
        try:
            await self._post(request)
        except PicoError as first:
            if was_next:
                raise
            # The request may only have overtaken one that is being retried, so it gets another try in its turn.
            if not await self._wait_for_turn(batch):
                return
            try:
                await self._post(request)
            except PicoError as second:
                second.may_have_happened |= first.may_have_happened
                raise
        if await self._wait_for_turn(batch):
            with self._changed:
                self._batches_stored += 1
                self._records_stored += len(batch.records)
                self._changed.notify_all()

    async def _post(self, request: Request) -> None:
        response = await self._transport.send(request, abandoned=self._has_ended)
        with parsing(wrote=True):
            # Any web server can say 200.
            int(response.headers["Pico-Producer-Seq"])

    async def _wait_for_turn(self, batch: Batch) -> bool:
        with self._changed:
            await self._changed.wait_for(lambda: self._batches_stored == batch.number or self._has_ended())
            return not self._has_ended()
