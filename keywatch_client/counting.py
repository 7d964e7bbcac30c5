"""Count the most frequent items of an endless stream in bounded memory.

This is Misra-Gries in batches. When the table is full, every count drops by the same amount, and what reaches zero
is forgotten. Survivors are credited with what they lost. So no count is too high, and none is too low by more than
`total / capacity`.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

# The table may grow to this many times its capacity, so that pruning is rare.
SLACK = 4


class TopCounter(Generic[T]):
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._counts: Counter[T] = Counter()
        self._credit: dict[T, int] = {}

    def __len__(self) -> int:
        return len(self._counts)

    def update(self, items: Iterable[T] | Mapping[T, int]) -> None:
        self._counts.update(items)
        if len(self._counts) > SLACK * self.capacity:
            floor = sorted(self._counts.values())[-self.capacity - 1]
            kept = {item: count - floor for item, count in self._counts.items() if count > floor}
            self._credit = {item: self._credit.get(item, 0) + floor for item in kept}
            self._counts = Counter(kept)

    def counts(self) -> Counter[T]:
        counts = self._counts.copy()
        counts.update(self._credit)
        return counts
