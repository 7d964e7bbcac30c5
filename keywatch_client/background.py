"""Work that is done off the request path, and state that a forked child must not share with its parent."""

import logging
import os
import random
import threading
import weakref
from collections.abc import Callable
from typing import Protocol

logger = logging.getLogger("keywatch_client")


class Forkable(Protocol):
    def start_afresh(self) -> None:
        """A child has none of its parent's threads, and any lock that one of them held stays locked."""


_forkables: weakref.WeakSet[Forkable] = weakref.WeakSet()


def survive_forks(owner: Forkable) -> None:
    _forkables.add(owner)
    owner.start_afresh()


def _after_fork() -> None:
    for owner in list(_forkables):
        owner.start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Ticker:
    """Calls a method every so often on a thread of its own, until it is stopped or the method's owner is gone."""

    def __init__(self, seconds: float, method: Callable[[], None], first_after: float | None = None) -> None:
        self._seconds, self._method, self._first_after = seconds, weakref.WeakMethod(method), first_after
        self._is_stopped = False
        survive_forks(self)

    def start_afresh(self) -> None:
        self._stopped = threading.Event()
        if not self._is_stopped:
            threading.Thread(target=self._run, name="keywatch", daemon=True).start()

    def stop(self) -> None:
        self._is_stopped = True
        self._stopped.set()

    def _run(self) -> None:
        # Processes that start together would otherwise all call at the same moment.
        delay = self._seconds * random.SystemRandom().uniform(0.5, 1)
        delay = delay if self._first_after is None else self._first_after
        while not self._stopped.wait(delay) and (method := self._method()):
            try:
                method()
            except Exception:
                logger.exception("A background task failed, and will run again.")
            del method
            delay = self._seconds
