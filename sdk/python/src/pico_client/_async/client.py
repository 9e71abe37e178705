"""The client, and the calls that concern more than one stream."""

import json
import math
import ssl
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, Literal

from typing_extensions import Self

from .._codecs import BYTES, Codec, T, check_codec
from .._errors import SignatureError
from .._http import Fields, Request, json_body, parsing
from .._records import from_wake_entry
from .._signing import WebhookSignature
from .._types import Appended, Deleted, ListedStream, Part, Pending
from .events import Events
from .runtime import Returned
from .stream import AsyncStream
from .subscription import AsyncSubscription
from .transport import Transport
from .watch import AsyncWatch, Start

_WEBHOOK_KEYS_AGE_MAX = 300
# Forged calls that name unknown keys cause at most one request in this many seconds.
_UNKNOWN_KEY_PAUSE = 1


class AsyncClient:
    """The connections to one cluster. Make one and share it, and close it or use it as a context manager.

    Args:
        endpoints: The URLs of some of its nodes. A node that fails is left for the next.
        token: A token, or a function that gives one. That is called at first, and whenever the token is refused.
        timeout: The seconds after which a node that shows no sign of life is left. A slow one gets 25 more.
        retry_for: The seconds for which a call is retried. Readers, watches and workers retry for ever.
        idempotent: Whether appends are numbered, and so can be retried and are stored once. Each process then counts
            towards the limit on producers of the partitions that it appends to.
        tls: For a private authority, `ssl.create_default_context(cafile=...)`.
    """

    def __init__(
        self,
        endpoints: str | Sequence[str],
        *,
        token: str | Callable[[], Returned[str]] | None = None,
        timeout: float = 5,
        retry_for: float = 30,
        idempotent: bool = True,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self._transport = Transport(endpoints, token, timeout, retry_for, idempotent, tls)
        self._webhook_keys: dict[str, str] = {}
        self._keys_fetched_at = self._unknown_key_at = -math.inf

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes the connections, which ends readers and watches. Flush producers and stop workers first."""
        await self._transport.aclose()

    def stream(self, name: str, codec: Codec[T] = BYTES) -> AsyncStream[T]:
        """A handle on a stream of bytes, or of the codec's values, such as `Json[Order]()`. It takes no request."""
        return AsyncStream(self._transport, name, check_codec(codec))

    def subscription(self, id: str, codec: Codec[T] = BYTES) -> AsyncSubscription[T]:
        """A handle on a subscription, for workers. It takes no request."""
        return AsyncSubscription(self._transport, id, check_codec(codec))

    def watch(
        self,
        streams: Mapping[str, Start] | None = None,
        *,
        prefix: str | None = None,
        cursor: str | None = None,
        codec: Codec[T] = BYTES,
    ) -> AsyncWatch[T]:
        """Follows `streams`, each from its position, and the others under `prefix` from now.

        A position is a `seq`, `(seq, stream_id)`, "earliest" or "now". `cursor` resumes an earlier watch instead.
        """
        return AsyncWatch(Events(self._transport), streams or {}, prefix, cursor, check_codec(codec))

    async def list_streams(
        self, prefix: str = "/", *, order: Literal["name", "recent"] = "name"
    ) -> AsyncIterator[ListedStream]:
        """The streams whose names begin with `prefix`. "recent" puts the last appended first."""
        cursor: str | None = None
        while True:
            query: Fields = {"prefix": prefix, "order": order, "limit": 1000, "cursor": cursor}
            response = await self._transport.send(Request("GET", "/", query))
            with parsing():
                page = response.json()
                streams, cursor = [_listed(item) for item in page["items"]], page["next"]
            for stream in streams:
                yield stream
            if cursor is None:
                return

    async def delete_prefix(self, prefix: str) -> Deleted:
        """Deletes every stream whose name begins with `prefix`. `/u/7` also covers `/u/70`, so end it with a slash."""
        count = 0
        while True:
            response = await self._transport.send(Request("DELETE", "/", {"prefix": prefix}))
            with parsing(wrote=True):
                step = response.json()
                count += step["deleted"]
                if not step["has_more"]:
                    return Deleted(count, step["forks"], step["other_forks"])

    async def append_all(self, *parts: Part) -> list[Appended]:
        """Appends to several streams, all or nothing. `AsyncStream.part` makes the parts."""
        if not all(isinstance(part, Part) for part in parts):
            raise TypeError("each argument is one part, as a stream's `part` makes it")
        request = Request("POST", "/_append", body=json_body(appends=[part._fields for part in parts]))
        response = await self._transport.append({part._fields["stream"] for part in parts}, request)
        with parsing(wrote=True):
            return [Appended(it["start_seq"], it["next_seq"], it["partition"]) for it in response.json()["appends"]]

    async def verify_webhook(self, signature: str | None, body: bytes, *, subscription: str, url: str) -> list[Pending]:
        """Returns the work that a call to a webhook announces, or raises `SignatureError`.

        `signature` is the header `Webhook-Signature`, and `body` the bytes as they arrived. One key signs for the
        whole cluster, so the call must also name this `subscription` and this webhook's `url`.
        """
        if not isinstance(body, bytes):
            raise TypeError(f"the body is the bytes that arrived, not {type(body).__name__}")
        parsed = WebhookSignature.parse(signature)
        parsed.check(await self._webhook_key(parsed.key_id), body)
        with parsing():
            call = json.loads(body)
            if (call["subscription"].removeprefix("/"), call["webhook_url"]) != (subscription.removeprefix("/"), url):
                raise SignatureError(
                    f"the call is for the subscription {call['subscription']} at {call['webhook_url']}"
                )
            return [from_wake_entry(entry) for entry in call["streams"] if entry.get("has_pending", True)]

    async def _webhook_key(self, key_id: str) -> str:
        now = time.monotonic()
        is_old = now - self._keys_fetched_at > _WEBHOOK_KEYS_AGE_MAX
        may_be_new = key_id not in self._webhook_keys and now - self._unknown_key_at > _UNKNOWN_KEY_PAUSE
        if may_be_new and not is_old:
            self._unknown_key_at = now
        if is_old or may_be_new:
            request = Request("GET", "/__ds/jwks.json", headers={"Cache-Control": "no-cache"}, token="")
            response = await self._transport.send(request)
            with parsing():
                self._webhook_keys = {key["kid"]: key["x"] for key in response.json()["keys"]}
            self._keys_fetched_at = now
        if not (key := self._webhook_keys.get(key_id)):
            raise SignatureError("the call is signed with a key that the cluster does not have")
        return key


def _listed(item: Mapping[str, Any]) -> ListedStream:
    return ListedStream(
        name=item["name"],
        id=item["id"],
        content_type=item["content_type"],
        partitions=item["partitions"],
        closed=item["closed"],
        attributes=item["attributes"],
        created_ms=item["created"],
        appended_ms=item["appended"],
        forked_from=item.get("forked_from"),
    )
