"""Requests and answers, with no I/O: how arguments are written, and how answers are read."""

import json
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from urllib.parse import quote, urlencode

import httpx

from ._errors import PicoError, ProtocolError, refusal
from ._types import Position

Fields = Mapping[str, str | int | None]


@dataclass
class Request:
    method: str
    path: str
    query: Fields = field(default_factory=dict)
    headers: Fields = field(default_factory=dict)
    body: bytes = b""
    idempotent: bool = True
    """Whether it may be sent again when an attempt may have been carried out."""
    token: str | None = None
    """Takes the place of the client's token. The empty string is no token."""
    events: bool = False
    """Whether a successful answer is server-sent events, and so is left unread."""

    @property
    def writes(self) -> bool:
        return self.method not in ("GET", "HEAD") and not self.events

    @property
    def target(self) -> str:
        query = urlencode(_as_text(self.query), quote_via=quote)
        return f"{self.path}?{query}" if query else self.path

    def encoded_headers(self, token: str | None) -> dict[bytes, bytes]:
        headers = {**self.headers, "Authorization": f"Bearer {token}" if token else None}
        return {name.encode(): value.encode() for name, value in _as_text(headers).items()}


def _as_text(fields: Fields) -> dict[str, str]:
    """Leaves out what is None, and the flags that are false."""
    given = {name: value for name, value in fields.items() if value is not None and value is not False}
    return {name: "true" if value is True else str(value) for name, value in given.items()}


def json_body(**fields: object) -> bytes:
    """An object of the fields that are not None."""
    given = {name: value for name, value in fields.items() if value is not None}
    return json.dumps(given, allow_nan=False, separators=(",", ":")).encode()


def stream_name(name: str) -> str:
    """The name with its first slash. One that would lead to another route than the stream's is refused."""
    name = name if name.startswith("/") else f"/{name}"
    if name == "/" or name.startswith("/_") or "/__ds/" in name:
        raise ValueError(f"{name!r} cannot name a stream: it is empty, begins with /_ or contains /__ds/")
    return name


def url_path(name: str) -> str:
    """Percent-encodes a name, along with the segments `.` and `..`, which httpx would resolve."""
    return "/".join(part.replace(".", "%2E") if part in (".", "..") else quote(part) for part in name.split("/"))


def clean_token(token: str) -> str:
    """Drops what a file adds around a token. The error must not show the token, as that of httpx would."""
    if not isinstance(token, str):
        raise TypeError(f"a token is str, not {type(token).__name__}")
    token = token.removeprefix("\ufeff").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("a token is one line of ASCII, and is not empty")
    return token


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * 1000)


def unix_ms(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def position_query(start: Position) -> dict[str, str | int]:
    if isinstance(start, datetime):
        return {"timestamp": unix_ms(start)}
    if start == "earliest":
        return {}
    if start in ("now", "snapshot") or (type(start) is int and start >= 0):
        return {"seq": start}
    raise ValueError(f"a position is a seq from 0, 'earliest', 'now', 'snapshot' or a datetime, not {start!r}")


def number(response: httpx.Response, header: str) -> int | None:
    return int(response.headers[header]) if header in response.headers else None


def flag(response: httpx.Response, header: str) -> bool:
    return bool(response.headers.get(header) == "true")


def error_of(request: Request, response: httpx.Response) -> PicoError:
    try:
        body = response.json()
    except ValueError:
        body = None
    status = response.status_code
    return refusal(status, body, f"{request.method} {request.path} got {status} {response.reason_phrase}")


@contextmanager
def parsing(*, wrote: bool = False) -> Iterator[None]:
    """Turns a failure to understand an answer into a `ProtocolError`."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, struct.error) as cause:
        error = ProtocolError(f"the answer is not that of a pico node: {cause!r}")
        error.may_have_happened = wrote
        raise error from cause
