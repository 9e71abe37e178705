"""Which node to ask, and how long to wait before asking again."""

import random
import threading
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

from ._errors import ProtocolError
from ._http import Request

# Under this prefix a node speaks the Pico protocol, whichever protocol has its root.
_PREFIX = "/_pico"
_OWNERS_MAX = 65_536
# For how many seconds a node that has gone silent is passed over, since each try of it can cost a whole time-out.
_SILENT_FOR = 15


def back_off(failures: int) -> float:
    """A random pause in seconds, which grows with the number of failures in a row."""
    return min(0.01 * (1 << min(failures, 7)), 1) * random.uniform(0.5, 1)


def _base_of(endpoint: str) -> str:
    endpoint = endpoint.removeprefix("\ufeff").strip()
    url = urlsplit(endpoint if "://" in endpoint else f"http://{endpoint}")
    is_plain = url.hostname and url.port != 0 and "@" not in url.netloc and not url.query and not url.fragment
    if url.scheme not in ("http", "https") or not is_plain or " " in endpoint:
        raise ValueError("an endpoint is a URL such as http://127.0.0.1:4437, with no password or query")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix(_PREFIX).removesuffix('/_ds')}{_PREFIX}"


def _key(request: Request) -> tuple[str, object]:
    return request.path, request.query.get("partition")


class Router:
    """Chooses a *base*, which is a node's URL up to a request's path. Threads may share it."""

    def __init__(self, endpoints: str | Sequence[str]) -> None:
        listed = endpoints.split(",") if isinstance(endpoints, str) else endpoints or ()
        self.bases = list(dict.fromkeys(_base_of(endpoint) for endpoint in listed if endpoint.strip()))
        if not self.bases:
            raise ValueError("give at least one endpoint")
        self._current = 0
        self._owners: dict[tuple[str, object], str] = {}
        self._silent_until: dict[str, float] = {}
        self._lock = threading.Lock()

    def choose(self, request: Request) -> str:
        return self._owners.get(_key(request)) or self.bases[self._current]

    def was_silent(self, base: str) -> bool:
        return time.monotonic() < self._silent_until.get(base, 0)

    def leave(self, base: str, *, silent: bool = False) -> None:
        """Turns away from a node that has failed. Requests that fail together there move on by one endpoint only."""
        with self._lock:
            self._owners = {key: owner for key, owner in self._owners.items() if owner != base}
            if silent:
                self._silent_until[base] = time.monotonic() + _SILENT_FOR
            if self.bases[self._current] == base:
                in_turn = [(self._current + step) % len(self.bases) for step in range(1, len(self.bases) + 1)]
                self._current = min(in_turn, key=lambda index: self.was_silent(self.bases[index]))

    def follow(self, request: Request, base: str, location: str) -> str:
        """Remembers the owner that a redirect names, and returns its base."""
        url = location.partition("?")[0]
        # The token goes along, so it must stay encrypted if it was.
        schemes = ("https://",) if base.startswith("https://") else ("http://", "https://")
        if not url.startswith(schemes) or not url.endswith(request.path):
            raise ProtocolError(f"refusing a redirect from {base} to {url or 'nowhere'}")
        owner = url.removesuffix(request.path)
        with self._lock:
            if len(self._owners) >= _OWNERS_MAX:
                self._owners.clear()
            self._owners[_key(request)] = owner
        return owner
