"""Producer ids and epochs, by which a node knows a request that it has stored already."""

import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from itertools import count


@dataclass(frozen=True)
class Tag:
    id: str
    epoch: int
    seq: int

    @property
    def headers(self) -> dict[str, str | int]:
        return {"Pico-Producer-Id": self.id, "Pico-Producer-Epoch": self.epoch, "Pico-Producer-Seq": self.seq}


def random_id() -> str:
    return secrets.token_urlsafe(15)


class Numbering:
    """What all the clients of a process share."""

    def __init__(self) -> None:
        self._id = random_id()
        self._last_epoch = 0
        # For each stream, the lanes in which appends are under way. A lane has one producer id.
        self._busy_lanes: dict[str, set[int]] = {}
        self._lock = threading.Lock()

    def next_epoch(self) -> int:
        """The time in microseconds. Under an epoch that was used before, new records pass for retries."""
        with self._lock:
            self._last_epoch = max(self._last_epoch + 1, time.time_ns() // 1000)
            return self._last_epoch

    @contextmanager
    def tag(self, streams: set[str]) -> Iterator[Tag]:
        """Numbers one append, as the first request of a new epoch, which any partition takes.

        A partition stores a row for each id, so a process uses one, and more only while its appends there overlap.
        """
        with self._lock:
            taken = [self._busy_lanes.setdefault(name, set()) for name in streams]
            lane = next(lane for lane in count() if not any(lane in lanes for lanes in taken))
            for lanes in taken:
                lanes.add(lane)
        try:
            yield Tag(f"{self._id}{lane}", self.next_epoch(), 0)
        finally:
            with self._lock:
                for name in streams:
                    self._busy_lanes[name].remove(lane)
                    if not self._busy_lanes[name]:
                        del self._busy_lanes[name]


def numbering() -> Numbering:
    """This process's own. A forked child with its parent's ids would fence the parent, or pass for it."""
    return _numbering_of(os.getpid())


@cache
def _numbering_of(_process: int) -> Numbering:
    return Numbering()
