"""Codecs, which turn a stream's values into bodies and back."""

import json
from typing import Any, Generic, Protocol, cast, get_origin

from typing_extensions import TypeVar

T = TypeVar("T", default=bytes)
JsonValue = TypeVar("JsonValue", default=Any)

_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


class Codec(Protocol[T]):
    """Write one of these to store dataclasses, pydantic's models or protobuf messages."""

    @property
    def content_type(self) -> str:
        """The type that a new stream gets."""

    def encode(self, value: T, /) -> bytes: ...

    def decode(self, body: bytes, /) -> T: ...


class Bytes:
    """Bodies as they are."""

    content_type = "application/octet-stream"

    def encode(self, value: bytes, /) -> bytes:
        if not isinstance(value, (bytes, bytearray, memoryview)):
            raise TypeError(f"this stream takes bytes, not {type(value).__name__}: give it the codec Text() or Json()")
        return bytes(value)

    def decode(self, body: bytes, /) -> bytes:
        return body


class Text:
    """Strings, in UTF-8."""

    content_type = "text/plain"

    def encode(self, value: str, /) -> bytes:
        if not isinstance(value, str):
            raise TypeError(f"this stream takes str, not {type(value).__name__}")
        return value.encode()

    def decode(self, body: bytes, /) -> str:
        return body.decode()


class Json(Generic[JsonValue]):
    """JSON values. `Json[Order]()` tells a type checker what they are, and checks nothing at run time."""

    content_type = "application/json"

    def encode(self, value: JsonValue, /) -> bytes:
        return _encode_json(value).encode()

    def decode(self, body: bytes, /) -> JsonValue:
        return cast(JsonValue, json.loads(body))


def check_codec(codec: Codec[T]) -> Codec[T]:
    if isinstance(get_origin(codec) or codec, type) or not hasattr(codec, "content_type"):
        raise TypeError("a codec is Bytes(), Text(), Json[T]() or an object like them")
    return codec


# As a default argument, this must fit `Codec[T]`. `T` is then left to its own default, which is bytes.
BYTES: Codec[Any] = Bytes()
