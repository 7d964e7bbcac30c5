from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from redis.exceptions import DataError

from keywatch_client.sharding.collection import SCAN_COUNT, Collection, Items
from keywatch_client.sharding.layout import Field, Layout
from keywatch_client.sharding.routing import Retired, load_layout


class ShardedSortedSet(Collection):
    """redis-py's sorted-set methods, without their first argument. Ranks and ranges ask every shard."""

    kind, _read_command, _scan_command = "zset", "ZMSCORE", "ZSCAN"

    def zadd(
        self,
        mapping: Mapping[Any, Field],
        nx: bool = False,
        xx: bool = False,
        ch: bool = False,
        incr: bool = False,
        gt: bool = False,
        lt: bool = False,
    ) -> Any:
        options = {"NX": nx, "XX": xx, "CH": ch, "INCR": incr, "GT": gt, "LT": lt}
        start = ["ZADD", *(name for name, on in options.items() if on)]
        scores = {self._encode(member): self._encode(score) for member, score in mapping.items()}
        if not incr:
            return self._write_all(scores, lambda group: [*start, *(part for m in group for part in (scores[m], m))])
        if len(scores) != 1:
            raise DataError("With incr, give exactly one member.")
        ((member, amount),) = scores.items()
        return _score(self._router.one(member, (*start, amount, member), writes=True))

    def zincrby(self, amount: float, value: Field) -> float:
        member = self._encode(value)
        return float(self._router.one(member, ("ZINCRBY", amount, member), writes=True))

    def zrem(self, *values: Field) -> int:
        return self._write_all(values, lambda group: ("ZREM", *group))

    def zscore(self, value: Field) -> float | None:
        return _score(self._read("ZSCORE", value))

    def zmscore(self, members: Iterable[Field]) -> list[float | None]:
        return [_score(score) for score in self._values(members)]

    def zcard(self) -> int:
        return self._count("all")

    def zcount(self, min: Field, max: Field) -> int:
        low, high = self._encode(min), self._encode(max)

        def is_between(_: bytes, text: bytes) -> bool:
            score, least, most = float(text), float(low.lstrip(b"(")), float(high.lstrip(b"("))
            is_left_out = (score == least and low.startswith(b"(")) or (score == most and high.startswith(b"("))
            return least <= score <= most and not is_left_out

        return self._count("between", low, high, counts=is_between)

    def zrank(self, value: Field) -> int | None:
        return self._rank(value, "below")

    def zrevrank(self, value: Field) -> int | None:
        return self._rank(value, "above")

    def zrange(self, start: int, end: int, desc: bool = False, withscores: bool = False) -> list[Any]:
        """By rank. Each shard gives its first `end + 1`, so this suits the ends of the set, not its middle."""
        if start < 0 and end < 0:
            return self.zrange(-end - 1, -start - 1, not desc, withscores)[::-1]
        if start < 0 or end < 0:
            length = self.zcard()
            start, end = max(start + length * (start < 0), 0), end + length * (end < 0)
        found = self._router.whole(lambda layout: self._leaders(layout, end + 1, desc)) if start <= end else {}
        ranked = sorted(((float(score), member) for member, score in found.items()), reverse=desc)[start : end + 1]
        return [(self._decode(member), score) if withscores else self._decode(member) for score, member in ranked]

    def zrevrange(self, start: int, end: int, withscores: bool = False) -> list[Any]:
        return self.zrange(start, end, True, withscores)

    def zscan(self, cursor: int = 0, match: str | bytes | None = None, count: int | None = None) -> tuple[int, Any]:
        cursor, items = self._scan(cursor, match, count)
        return cursor, [(self._decode(member), float(score)) for member, score in items.items()]

    def zscan_iter(self, match: str | bytes | None = None, count: int | None = None) -> Iterator[tuple[Any, float]]:
        return ((self._decode(member), float(score)) for member, score in self._walk(match, count))

    def _rank(self, value: Field, side: str) -> int | None:
        member, score = self._encode(value), self._read("ZSCORE", value)
        if score is None:
            return None

        def is_ahead(other: bytes, text: bytes) -> bool:
            return other != member and ((float(text), other) < (float(score), member)) == (side == "below")

        return self._count(side, score, member, counts=is_ahead)

    def _leaders(self, layout: Layout, wanted: int, desc: bool) -> Items:
        """Members among which are the first `wanted`."""
        router, verb, found = self._router, "ZREVRANGE" if desc else "ZRANGE", Items()
        if text := router.at_home(layout, 0, "TYPE")[1]:
            with suppress(Retired):
                for index in range(load_layout(text).shards):
                    found |= self._unchanged_leaders(load_layout(text), index, verb, wanted)
        for index in range(layout.shards):
            for first, last in _pages(wanted):
                page = self._items(router.at_home(layout, index, verb, first, last, "WITHSCORES")[0])
                found |= page
                if len(page) <= last - first:
                    break
        return found

    def _unchanged_leaders(self, previous: Layout, index: int, verb: str, wanted: int) -> Items:
        """A member whose score has changed is in its shard by now."""
        found, first, step = Items(), 0, min(wanted + 10, SCAN_COUNT)
        while len(found) < wanted:
            page = self._items(self._router.at_source(previous, index, verb, first, first + step - 1, "WITHSCORES"))
            now = self._current(list(page))
            found |= {member: score for member, score in now.items() if float(score) == float(page[member])}
            if len(page) < step:
                break
            first, step = first + step, min(2 * step, SCAN_COUNT)
        return found


def _pages(count: int) -> Iterator[tuple[int, int]]:
    return ((first, min(first + SCAN_COUNT, count) - 1) for first in range(0, count, SCAN_COUNT))


def _score(text: bytes | None) -> float | None:
    return None if text is None else float(text)
