"""A client that times its requests, and tries again when one is refused or cut off, as a real one would."""

import http.client
import time
from contextlib import closing
from dataclasses import dataclass, field

from servers import Client, Failure

PATIENCE_SECONDS = 30
NEVER = float("inf")


@dataclass
class Timings:
    """Each time runs from the request's first try. That of a request which was given up is NEVER."""

    ms: list[float] = field(default_factory=list)
    retries: int = 0

    def call(self, client: Client, method: str, path: str, body: bytes = b"") -> bytes | None:
        began = time.perf_counter()
        while time.perf_counter() - began < PATIENCE_SECONDS:
            try:
                content = client.call(method, path, [200], body)
            except (OSError, http.client.HTTPException, Failure):
                self.retries += 1
                client.close()
                time.sleep(0.1)
            else:
                self.ms.append((time.perf_counter() - began) * 1000)
                return content
        self.ms.append(NEVER)
        return None

    def percentile(self, percent: int) -> float:
        return sorted(self.ms)[len(self.ms) * percent // 100]


def keep_appending(port: int, path: str, record: bytes, seconds: float, rest_seconds: float = 0) -> Timings:
    """Appends one record at a time."""
    timings, until = Timings(), time.monotonic() + seconds
    with closing(Client(port)) as client:
        while time.monotonic() < until:
            if timings.call(client, "POST", path, record) is None:
                raise Failure(f"an append to {path} was refused for {PATIENCE_SECONDS} s")
            time.sleep(rest_seconds)
    return timings
