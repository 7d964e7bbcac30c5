"""Replies that are kept in this process, within a budget of bytes."""

import pickle
import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from keywatch_client.background import survive_forks

# The entry itself, and its place in the table.
ENTRY_BYTES = 400


class Reply:
    """A list, set or dict is kept pickled, so that no caller can change what the next one gets."""

    __slots__ = ("deadline", "generation", "is_pickled", "size", "stored")

    def __init__(self, value: Any, deadline: float, generation: object) -> None:
        self.is_pickled = not isinstance(value, bytes | str | int | float | None)
        self.stored = pickle.dumps(value) if self.is_pickled else value
        self.deadline, self.generation = deadline, generation
        self.size = ENTRY_BYTES + sys.getsizeof(self.stored)

    @property
    def value(self) -> Any:
        return pickle.loads(self.stored) if self.is_pickled else self.stored


class LocalCache:
    """Entries live for seconds, so the oldest goes first. Looking one up takes no lock."""

    def __init__(self, most_bytes: int) -> None:
        if most_bytes < 0:
            raise ValueError("cache_bytes cannot be negative.")
        self.most_bytes = most_bytes
        survive_forks(self)

    def start_afresh(self) -> None:
        self.replies: OrderedDict[Hashable, Reply] = OrderedDict()
        self.bytes = 0
        self._lock = threading.Lock()

    def keep(self, question: Hashable, reply: Reply) -> None:
        reply.size += sum(map(sys.getsizeof, question)) if isinstance(question, tuple) else sys.getsizeof(question)
        if reply.size > self.most_bytes:
            return
        with self._lock:
            if old := self.replies.pop(question, None):
                self.bytes -= old.size
            while self.bytes + reply.size > self.most_bytes:
                self.bytes -= self.replies.popitem(last=False)[1].size
            self.replies[question] = reply
            self.bytes += reply.size

    def drop_expired(self, now: float) -> None:
        with self._lock:
            for question in [question for question, reply in self.replies.items() if reply.deadline <= now]:
                self.bytes -= self.replies.pop(question).size
