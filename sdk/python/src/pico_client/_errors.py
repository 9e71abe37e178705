"""The exceptions, and which answer of the server becomes which."""

from typing import Any


class PicoError(Exception):
    """The base of all that the client raises, but for the `ValueError` or `TypeError` of a wrong argument."""

    code: str | None = None
    """The server's name for it, such as `not_found`, if the server sent it."""
    status: int | None = None
    """The HTTP status, if the server sent it."""
    may_have_happened: bool = False
    """Whether the write may have been stored all the same. If false, it was not."""
    part: int | None = None
    """For an atomic append, the index of the part at fault, if one is."""
    next_seq: int | None = None
    """Where the stream ends, if it is closed or did not end at `match_seq`."""


class NetworkError(PicoError):
    """No node could be reached, or none answered in time."""


class UnavailableError(PicoError):
    """The node is starting, stopping or full, or the token is past its rates. The same call may succeed later."""


class ProtocolError(PicoError):
    """The answer is not one that a pico node gives."""


class BadRequestError(PicoError):
    """The request is malformed, or past a limit."""


class UnauthenticatedError(PicoError):
    """The token is missing, unknown, revoked or expired."""


class PermissionDeniedError(PicoError):
    """The token's scope does not cover the request."""


class NotFoundError(PicoError):
    """There is no such stream, partition or subscription."""


class GoneError(PicoError):
    """The position was trimmed, or belongs to a stream that has been deleted. `code` says which."""


class ConflictError(PicoError):
    """The request does not fit what exists, such as a stream of this name with other settings."""


class StreamClosedError(ConflictError):
    """The stream takes no more records."""


class MatchFailedError(ConflictError):
    """The stream ends at `next_seq` and not at `match_seq`, or its attributes have changed."""


class FencedError(ConflictError):
    """A later producer with the same id has taken over."""


class SignatureError(PicoError):
    """A call to a webhook is forged, too old, or meant for someone else."""


_BY_CODE: dict[str | None, type[PicoError]] = {
    "closed": StreamClosedError,
    "fenced": FencedError,
    "internal": PicoError,
    "match_failed": MatchFailedError,
}
_BY_STATUS: dict[int, type[PicoError]] = {
    401: UnauthenticatedError,
    403: PermissionDeniedError,
    404: NotFoundError,
    409: ConflictError,
    410: GoneError,
    412: MatchFailedError,
    **dict.fromkeys((400, 405, 413, 414, 415, 431), BadRequestError),
    **dict.fromkeys((408, 429, *range(500, 600)), UnavailableError),
}
TRANSIENT = (NetworkError, UnavailableError)


def refusal(status: int, body: Any, fallback_message: str) -> PicoError:
    """The exception for an error's JSON body, which streams, subscriptions and `/_streams` each shape differently."""
    fields = body if isinstance(body, dict) else {}
    cause = fields.get("error")
    if isinstance(cause, dict):
        code, message = cause.get("code"), cause.get("message")
    elif "message" in fields:
        code, message = cause, fields["message"]
    else:
        code, message = None, cause
    code = code.lower() if isinstance(code, str) else None
    if status == 413:
        # For PicoMQ's clients, the server calls some of these `internal`.
        code = "too_large"
    error = (_BY_CODE.get(code) or _BY_STATUS.get(status, PicoError))(message or fallback_message)
    error.code, error.status = code, status
    error.part, error.next_seq = fields.get("part"), fields.get("next_seq")
    error.may_have_happened = status >= 500 and status != 503
    return error
