"""Gets a request to a node that can answer it: tokens, redirects and retries.

A request that is not idempotent is sent again only when it is known not to have been carried out.
"""

import logging
import math
import ssl
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import httpx

from .._errors import TRANSIENT, NetworkError, PicoError
from .._http import Request, clean_token, error_of
from .._numbering import numbering
from .._routing import Router, back_off
from .runtime import Call, Lock, Returned, resolve, sleep

log = logging.getLogger("pico_client")

_REDIRECTS_MAX = 5
# For how many seconds, on top of the time-out, a node that is alive may be silent on one connection. It waits up to
# 10 s for each of its stores, and sends a comment line after 15 s without an event.
_SLOW_MAX = 25
# Shorter than the time after which a node closes an unused connection.
_IDLE_CONNECTION = 50
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


class Transport:
    """The connections and the settings that a client shares with all that it makes."""

    def __init__(
        self,
        endpoints: str | Sequence[str],
        token: str | Callable[[], Returned[str]] | None,
        timeout: float,
        retry_for: float,
        idempotent: bool,
        tls: ssl.SSLContext | None,
    ) -> None:
        if not (0 < timeout < math.inf and retry_for >= 0):
            raise ValueError("timeout is a number of seconds above 0, and retry_for one from 0")
        self.router, self.timeout, self._retry_for = Router(endpoints), timeout, retry_for
        self._get_token = token if callable(token) else None
        self._token = None if token is None or callable(token) else clean_token(token)
        self._renewing = Lock()
        self._is_idempotent = idempotent
        self._has_connected = False
        self.closed = False
        self._http = httpx.AsyncClient(
            # Under httpx's own name, a node would forward requests instead of naming their owner.
            headers={"User-Agent": "pico-client-python", "Pico-Protocol": "pico"},
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=_IDLE_CONNECTION),
            # Connecting fails before the node is given up for its silence, since then it is known that nothing was sent.
            timeout=httpx.Timeout(timeout + _SLOW_MAX, connect=timeout * 0.6),
            verify=tls or True,
        )

    async def aclose(self) -> None:
        self.closed = True
        await self._http.aclose()

    async def append(self, streams: set[str], request: Request) -> httpx.Response:
        """Sends an append to these streams so that it is stored at most once."""
        if not self._is_idempotent:
            return await self.send(replace(request, idempotent=False))
        with numbering().tag(streams) as tag:
            return await self.send(replace(request, headers={**request.headers, **tag.headers}))

    async def send(
        self, request: Request, *, retry_for: float | None = None, abandoned: Callable[[], bool] = lambda: False
    ) -> httpx.Response:
        """Returns a successful answer. Retries until `retry_for` has passed since the first failure, or `abandoned`."""
        deadline, in_doubt, failures = math.inf, False, 0
        while True:
            failures += 1
            pause = back_off(failures)
            try:
                response = await self._send_with_token(request)
                if response.is_success:
                    return response
                asked = response.headers.get("Retry-After", "")
                pause += int(asked) if response.status_code == 429 and asked.isdecimal() else 0
                raise error_of(request, response)
            except PicoError as error:
                # A later refusal must not hide that an earlier attempt may have been stored.
                in_doubt = in_doubt or (error.may_have_happened and request.writes)
                error.may_have_happened = in_doubt
                deadline = min(deadline, time.monotonic() + (self._retry_for if retry_for is None else retry_for))
                if not self._can_retry(request, error) or time.monotonic() >= deadline or abandoned():
                    raise
                # Until some node has been reached, connections that all endpoints refuse are taken for a wrong address.
                if not self._has_connected and failures == len(self.router.bases):
                    if deadline < math.inf:
                        raise
                    log.warning("waiting for a node: %s", error)
                log.info("retrying %s %s: %s", request.method, request.path, error)
            await sleep(max(0, min(pause, deadline - time.monotonic())))

    async def is_alive(self, base: str, timeout: float) -> bool:
        """Whether the node answers at all. The request needs no token, and does not count towards its rates."""
        try:
            await self._http.options(f"{base}/", timeout=timeout)
        except (httpx.HTTPError, RuntimeError):
            # The RuntimeError is that of a client that has been closed meanwhile.
            return False
        return True

    def _can_retry(self, request: Request, error: PicoError) -> bool:
        is_safe = request.idempotent or not error.may_have_happened
        return isinstance(error, TRANSIENT) and is_safe and not self.closed

    async def _send_with_token(self, request: Request) -> httpx.Response:
        if request.token is not None:
            return await self._send_to_owner(request, request.token)
        token = self._token or await self._renew(None)
        response = await self._send_to_owner(request, token)
        if response.status_code == httpx.codes.UNAUTHORIZED and (renewed := await self._renew(token)) != token:
            return await self._send_to_owner(request, renewed)
        return response

    async def _renew(self, refused: str | None) -> str | None:
        """Requests that were refused together share one call of the callback."""
        if self._get_token:
            async with self._renewing:
                if self._token == refused:
                    self._token = clean_token(await resolve(self._get_token()))
        return self._token

    async def _send_to_owner(self, request: Request, token: str | None) -> httpx.Response:
        base = self.router.choose(request)
        for _ in range(_REDIRECTS_MAX + 1):
            response = await self._exchange(request, base, token)
            if response.status_code not in (307, 308):
                return response
            base = self.router.follow(request, base, response.headers.get("Location", ""))
            # Until a failover, the other nodes still name an owner that is paused. A write sent there ends in doubt.
            if self.router.was_silent(base) and not await self.is_alive(base, self.timeout / 5):
                self.router.leave(base, silent=True)
                raise NetworkError(f"the owner of {request.path}, {base}, does not answer")
        raise NetworkError(f"the nodes disagree about the owner of {request.path}")

    async def _exchange(self, request: Request, base: str, token: str | None) -> httpx.Response:
        if self.closed:
            raise RuntimeError("the client is closed")
        try:
            headers = request.encoded_headers(token)
            outgoing = self._http.build_request(
                request.method, base + request.target, headers=headers, content=request.body
            )
            response = await self._answer_to(outgoing, base, request.events)
        except (httpx.InvalidURL, httpx.LocalProtocolError) as cause:
            raise ValueError(f"the request cannot be sent: {cause}") from cause
        except httpx.RequestError as cause:
            self.router.leave(base, silent=isinstance(cause, httpx.TimeoutException))
            was_sent = not isinstance(cause, _NOT_SENT)
            self._has_connected |= not isinstance(cause, httpx.ConnectError)
            what = "no answer from" if was_sent else "cannot connect to"
            error = NetworkError(f"{what} {outgoing.url.netloc.decode()}: {str(cause) or type(cause).__name__}")
            error.may_have_happened = was_sent
            raise error from cause
        self._has_connected = True
        response.extensions["pico_base"] = base
        if response.is_server_error:
            self.router.leave(base)
        return response

    async def _answer_to(self, outgoing: httpx.Request, base: str, events: bool) -> httpx.Response:
        """Waits on while the node shows signs of life. A slow node is as silent as a paused one, but answers others."""
        is_wanted = True

        async def fetch() -> httpx.Response:
            response = await self._http.send(outgoing, stream=events)
            if events and not (response.is_success and is_wanted):
                try:
                    if is_wanted:
                        await response.aread()
                finally:
                    await response.aclose()
            return response

        call, patience = Call(fetch), self.timeout / 2
        try:
            while not await call.ends_within(patience):
                if not await self.is_alive(base, patience) and not await call.ends_within(0):
                    raise httpx.ReadTimeout("it shows no sign of life")
        except BaseException:
            is_wanted = False
            call.abandon()
            raise
        return call.result()
