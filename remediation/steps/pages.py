"""A request's frozen list of keys comes in pages, so that a million keys never sit in memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from remediation.steps.outcomes import Outcome

PAGE_KEYS = 25_000
PAGE_BYTES = 4 * 1024**2

Indexes = NDArray[np.intp]


@dataclass
class Page:
    number: int
    # How many keys the earlier pages hold.
    offset: int
    names: list[bytes]
    outcomes: NDArray[np.uint8]

    def having(self, *outcomes: Outcome) -> Indexes:
        return np.flatnonzero(np.isin(self.outcomes, outcomes))

    def names_at(self, indexes: Indexes) -> list[bytes]:
        # Indexes ascend, so this tells an unbroken run, which is the usual case.
        if len(indexes) and indexes[-1] - indexes[0] == len(indexes) - 1:
            return self.names[indexes[0] : indexes[-1] + 1]
        return list(map(self.names.__getitem__, indexes.tolist()))


def as_outcomes(codes: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(codes, np.uint8)
