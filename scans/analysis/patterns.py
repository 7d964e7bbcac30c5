"""Totals per key pattern, in bounded memory.

Names and other IDs without digits have no telling form. They show by their variety instead: where one
prefix is followed by many segments that each have few keys, that place is folded into `*`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scans.analysis.shapes import polish, rough_shapes
from scans.analysis.stand_ins import StandIns

MOST_PATTERNS = 4000
MOST_REMEMBERED_SHAPES = 100_000
MOST_RARE_SEGMENTS, RARE_KEYS = 50, 10
# One in so many new shapes is searched for a short cut, so the common kinds are found first.
LESSON_STRIDE = 500
OTHER = b"(other)"
TYPES = ("string", "hash", "list", "set", "zset", "stream", "other")

# Columns. DESCRIBED counts the keys whose type and TTL were asked; the ones after it are estimates from those.
KEYS, BYTES, DESCRIBED, WITH_KNOWN_TTL, WITHOUT_TTL, FIRST_TYPE = range(6)
_COLUMNS = FIRST_TYPE + len(TYPES)

_STRONG_SEPARATOR, _WEAK_SEPARATOR = re.compile(rb"([:|/])"), re.compile(rb"([._#=,; -])")
# Such as `*-*`, which random IDs leave behind often enough to look common.
_NO_WORD = re.compile(rb"[*_+=-]+")
# What comes before a segment, and the separator after it.
Place = tuple[bytes, bytes]


def segments(pattern: bytes) -> list[bytes]:
    """Each segment followed by its separator, which is empty for the last."""
    parts = _STRONG_SEPARATOR.split(pattern)
    return [*(parts if len(parts) > 1 else _WEAK_SEPARATOR.split(pattern)), b""]


class PatternTable:
    def __init__(self) -> None:
        self.rows: dict[bytes, int] = {}
        self.totals = np.zeros((64, _COLUMNS))
        # Where segments fold into `*`, with the common ones that keep their names.
        self.folds: dict[Place, set[bytes]] = {}
        # Per pattern, the database that has most of its keys, and how many.
        self.homes: dict[bytes, tuple[int, float]] = {}
        self._row_of_shape: dict[bytes, int] = {}
        self._stand_ins = StandIns(self._pattern)
        self._new_shapes = 0

    def rows_of(self, names: Sequence[bytes]) -> NDArray[np.intp]:
        """Each name's row of `totals`. Rows move at the next call."""
        return self.rows_of_shapes(rough_shapes(names))

    def rows_of_shapes(self, shapes: Sequence[bytes]) -> NDArray[np.intp]:
        if len(self.rows) > MOST_PATTERNS:
            self.tidy()
        if len(self._row_of_shape) > MOST_REMEMBERED_SHAPES:
            self._row_of_shape.clear()
        known, shapes = self._row_of_shape, self._stand_ins.put_in(shapes)
        rows = np.fromiter(map(known.get, shapes, repeat(-1)), np.intp, len(shapes))
        new = np.flatnonzero(rows < 0)
        new_shapes = [shapes[at] for at in new.tolist()]
        for shape in dict.fromkeys(new_shapes):
            known[shape] = self._row(self._pattern(shape))
            self._new_shapes += 1
            if self._new_shapes % LESSON_STRIDE == 0:
                self._learn_stand_ins(shape)
        rows[new] = [known[shape] for shape in new_shapes]
        return rows

    def add(self, rows: NDArray[np.intp], column: int, amounts: Any = None) -> None:
        sums = np.bincount(rows, amounts)
        self.totals[: len(sums), column] += sums

    def pattern_of(self, names: Sequence[bytes]) -> list[bytes]:
        """Without adding rows. For a table that is tidy."""
        patterns = map(self._pattern, rough_shapes(names))
        return [pattern if pattern in self.rows else self._numbered(pattern) for pattern in patterns]

    def merge(self, other: "PatternTable") -> None:
        for place, kept in other.folds.items():
            self.folds.setdefault(place, set()).update(kept)
        for pattern, row in other.rows.items():
            self._absorb(pattern, other.totals[row], other.homes.get(pattern))
        if len(self.rows) > MOST_PATTERNS:
            self.tidy()

    def settle_in(self, db: int) -> None:
        """Note that all these keys are in one database."""
        self.homes = {pattern: (db, self.totals[row, KEYS]) for pattern, row in self.rows.items()}

    def tidy(self) -> None:
        """Fold what has shown itself to vary. If too many patterns remain, the smallest become OTHER."""
        self._regroup(self._folded)
        while len(self.folds) < MOST_PATTERNS and self._learn_folds():
            self._regroup(self._folded)
        self._regroup(self._numbered)
        if len(self.rows) > MOST_PATTERNS // 2:
            by_size = sorted(self.rows, key=lambda pattern: -self.totals[self.rows[pattern], BYTES])
            largest = set(by_size[: MOST_PATTERNS // 2 - 1])
            self._regroup(lambda pattern: pattern if pattern in largest else OTHER)

    def to_state(self) -> dict[str, Any]:
        return {
            "rows": [[name.hex(), self.totals[row].tolist(), self.homes.get(name)] for name, row in self.rows.items()],
            "folds": [[*map(bytes.hex, place), list(map(bytes.hex, kept))] for place, kept in self.folds.items()],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "PatternTable":
        table = cls()
        for name, totals, home in state["rows"]:
            table._absorb(bytes.fromhex(name), totals, home)
        for prefix, separator, kept in state["folds"]:
            table.folds[bytes.fromhex(prefix), bytes.fromhex(separator)] = set(map(bytes.fromhex, kept))
        return table

    def _row(self, pattern: bytes) -> int:
        row = self.rows.setdefault(pattern, len(self.rows))
        if row == len(self.totals):
            self.totals = np.concatenate([self.totals, np.zeros_like(self.totals)])
        return row

    def _absorb(self, pattern: bytes, totals: Any, home: Sequence[Any] | None) -> None:
        row = self._row(pattern)
        self.totals[row] += totals
        if home:
            db, keys = self.homes.get(pattern, (home[0], 0))
            self.homes[pattern] = (db, keys + home[1]) if db == home[0] or keys > home[1] else (home[0], home[1])

    def _regroup(self, rename: Callable[[bytes], bytes]) -> None:
        moves = [(rename(name), self.totals[row], self.homes.get(name)) for name, row in self.rows.items()]
        self.rows, self.homes, self.totals = {}, {}, np.zeros((64, _COLUMNS))
        self._row_of_shape.clear()
        self._stand_ins = StandIns(self._pattern)
        for move in moves:
            self._absorb(*move)

    def _pattern(self, shape: bytes) -> bytes:
        return self._folded(polish(shape))

    def _learn_stand_ins(self, shape: bytes) -> None:
        rough, folded = segments(shape), segments(self._pattern(shape))
        for at in range(0, len(rough), 2) if len(rough) == len(folded) else ():
            if folded[at] == b"*":
                kept = self.folds.get((b"".join(folded[:at]), folded[at + 1]))
                self._stand_ins.learn(b"".join(rough[:at]), rough[at], b"".join(rough[at + 1 :]), kept)

    def _folded(self, pattern: bytes) -> bytes:
        if not self.folds or pattern == OTHER:
            return pattern
        parts, prefix = iter(segments(pattern)), b""
        for segment, separator in zip(parts, parts, strict=True):
            kept = self.folds.get((prefix, separator))
            prefix += (segment if kept is None or segment in kept else b"*") + separator
        return prefix

    def _numbered(self, pattern: bytes) -> bytes:
        """`user7` belongs with `user*`, if there is such a pattern."""
        starred = re.sub(rb"\d", b"*", pattern)
        return starred if starred in self.rows else pattern

    def _learn_folds(self) -> bool:
        following: dict[Place, Counter[bytes]] = defaultdict(Counter)
        for pattern, row in self.rows.items():
            parts, prefix = iter(segments(pattern)), b""
            for segment, separator in zip(parts, parts, strict=True):
                following[prefix, separator][segment] += self.totals[row, KEYS]
                prefix += segment + separator
        learnt = False
        for place, keys_of in following.items():
            common = {segment for segment, keys in keys_of.items() if keys > RARE_KEYS}
            if len(keys_of) - len(common) > MOST_RARE_SEGMENTS:
                self.folds[place], learnt = {segment for segment in common if not _NO_WORD.fullmatch(segment)}, True
        return learnt
