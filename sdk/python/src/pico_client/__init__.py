"""A client for the pico stream server. Begin with `Client`, or with `AsyncClient` under asyncio."""

from ._async.client import AsyncClient
from ._async.producer import AsyncProducer
from ._async.reader import AsyncReader
from ._async.stream import AsyncStream
from ._async.subscription import AsyncSubscription
from ._async.watch import AsyncWatch
from ._codecs import Bytes, Codec, Json, Text
from ._errors import (
    BadRequestError,
    ConflictError,
    FencedError,
    GoneError,
    MatchFailedError,
    NetworkError,
    NotFoundError,
    PermissionDeniedError,
    PicoError,
    ProtocolError,
    SignatureError,
    StreamClosedError,
    UnauthenticatedError,
    UnavailableError,
)
from ._signing import sign_token
from ._sync.client import Client
from ._sync.producer import Producer
from ._sync.reader import Reader
from ._sync.stream import Stream
from ._sync.subscription import Subscription
from ._sync.watch import Watch
from ._types import (
    Appended,
    Deleted,
    Job,
    ListedStream,
    NewRecord,
    Page,
    Part,
    Pending,
    Position,
    Record,
    StreamInfo,
    Tombstone,
    WatchEvent,
)

__all__ = [
    "Appended",
    "AsyncClient",
    "AsyncProducer",
    "AsyncReader",
    "AsyncStream",
    "AsyncSubscription",
    "AsyncWatch",
    "BadRequestError",
    "Bytes",
    "Client",
    "Codec",
    "ConflictError",
    "Deleted",
    "FencedError",
    "GoneError",
    "Job",
    "Json",
    "ListedStream",
    "MatchFailedError",
    "NetworkError",
    "NewRecord",
    "NotFoundError",
    "Page",
    "Part",
    "Pending",
    "PermissionDeniedError",
    "PicoError",
    "Position",
    "Producer",
    "ProtocolError",
    "Reader",
    "Record",
    "SignatureError",
    "Stream",
    "StreamClosedError",
    "StreamInfo",
    "Subscription",
    "Text",
    "Tombstone",
    "UnauthenticatedError",
    "UnavailableError",
    "Watch",
    "WatchEvent",
    "sign_token",
]
