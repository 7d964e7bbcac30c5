"""Guards against a server whose replies are well formed and make no sense."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from keywatch.servers.errors import Unsuitable

logger = logging.getLogger(__name__)

# What Python raises where a reply has another shape than the command's.
_SURPRISES = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError)
# Redis holds no more keys in a database, or elements in a key.
MOST_ITEMS = 2**32
LONGEST_CURSOR = 256
# A page has COUNT items, or has passed ten times as many buckets. These allow for 100M and 10M empty buckets.
KEYSPACE_SLACK, COLLECTION_SLACK = 10_000_000, 1_000_000
# Allows for growth during the walk, and for pages of one item.
_EFFORT_PER_ITEM, _LEAST_EFFORT_PER_PAGE = 20, 10


@contextmanager
def making_sense_of(server: object) -> Iterator[None]:
    try:
        yield
    except _SURPRISES as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        logger.warning("A reply of %s caused %s at %s:%s.", server, type(error).__name__, place.filename, place.lineno)
        raise Unsuitable(f"{server} gave an answer that Redis would not give.") from error


class Paging:
    """Ends a walk that has gone on far longer than the size of what it walks can explain."""

    def __init__(self, server: object, size: int, slack: int = COLLECTION_SLACK, effort: int = 0) -> None:
        self._server, self._most, self.effort = server, _EFFORT_PER_ITEM * min(size, MOST_ITEMS) + slack, effort

    def turn(self, items: int, cursor: str | None = None, following: str = "") -> None:
        """`items` is how many were asked for or came, whichever is more."""
        self.effort += max(items, _LEAST_EFFORT_PER_PAGE)
        if self.effort > self._most or following == cursor != "0" or len(following) > LONGEST_CURSOR:
            raise Unsuitable(f"{self._server} keeps sending pages, and never comes to an end.")
