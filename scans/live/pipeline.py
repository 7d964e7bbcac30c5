"""Keep several small batches in flight on one connection, each sent when the governor allows.

Small batches keep other clients' waits short. Having several in flight hides the network's round trip,
and lets the server work while we do.
"""

import time
from collections import deque
from collections.abc import Generator
from typing import Any, NamedTuple

from keywatch.servers.connection import Connection
from keywatch.servers.pacing import BatchSize, Governor
from keywatch.servers.timing import TIME, seconds_of

# The server's clock, read before and after a batch, misses the reading and writing of the socket.
SOCKET_SECONDS, SOCKET_FACTOR = 30e-6, 1.1
LEAST_IN_FLIGHT = 6


class Batch(NamedTuple):
    packed: bytes
    replies: int
    # What learns from the batch's time, and for how many items.
    size: BatchSize
    items: int


# Yields a batch, and is resumed with its replies.
Errand = Generator[Batch, list[Any], None]


class _Sent(NamedTuple):
    errand: Errand
    batch: Batch
    at: float
    booked_seconds: float


class Pipeline:
    def __init__(self, connection: Connection, governor: Governor, *, has_clock: bool) -> None:
        self._connection, self._governor = connection, governor
        self._bracket = TIME if has_clock else b""
        self._ready: deque[tuple[Errand, Batch]] = deque()
        self._sent: deque[_Sent] = deque()
        self.best_round_trip = float("inf")

    @property
    def is_idle(self) -> bool:
        return not (self._ready or self._sent)

    @property
    def wants_errand(self) -> bool:
        return not self._ready and self._has_room()

    def start(self, errand: Errand, *, first: bool = False) -> None:
        self._advance(errand, None, first)

    def step(self) -> None:
        """Send one batch, take one batch's replies, or wait a little."""
        rest = self._governor.rest_seconds()
        can_send = bool(self._ready) and self._has_room()
        if can_send and not rest:
            self._send(*self._ready.popleft())
        elif not self._sent:
            time.sleep(rest)
        elif not can_send or self._connection.has_answered(self._replies_to(self._sent[0].batch), rest):
            self._receive(self._sent.popleft())

    def _has_room(self) -> bool:
        if len(self._sent) < LEAST_IN_FLIGHT:
            # Without the server's clock, a batch can be timed only when it is alone.
            return bool(self._bracket) or not self._sent
        pace = self._governor.pace
        return len(self._sent) < LEAST_IN_FLIGHT + min(self.best_round_trip, 0.2) * pace.share / pace.batch_seconds * 2

    def _replies_to(self, batch: Batch) -> int:
        return batch.replies + 2 * bool(self._bracket)

    def _send(self, errand: Errand, batch: Batch) -> None:
        self._connection.send(self._bracket + batch.packed + self._bracket)
        expected = batch.items * batch.size.seconds_per_item
        self._governor.spend(expected)
        self._sent.append(_Sent(errand, batch, time.monotonic(), expected))

    def _receive(self, sent: _Sent) -> None:
        replies = self._connection.receive(self._replies_to(sent.batch))
        round_trip = time.monotonic() - sent.at
        self.best_round_trip = min(self.best_round_trip, round_trip)
        seconds = round_trip - self.best_round_trip
        if self._bracket:
            before, after = replies.pop(0), replies.pop()
            if isinstance(before, list) and isinstance(after, list):
                # Clamped, in case the server's clock was set meanwhile.
                seconds = min(max(seconds_of(after) - seconds_of(before), 0), round_trip)
        seconds *= SOCKET_FACTOR
        sent.batch.size.record(sent.batch.items, seconds)
        self._governor.spend(seconds + SOCKET_SECONDS - sent.booked_seconds)
        self._advance(sent.errand, replies, first=False)

    def _advance(self, errand: Errand, replies: Any, first: bool) -> None:
        try:
            batch = errand.send(replies)
        except StopIteration:
            return
        (self._ready.appendleft if first else self._ready.append)((errand, batch))
