"""The keys that are closest to a threshold without being over one, in bounded memory."""

from typing import Any, Self

from keywatch.servers.measure import KeyState
from scans.analysis.big_keys import BigKey, KeyList
from scans.analysis.thresholds import Limits

# From this share of a threshold, a key is nearing it.
NEAR_SHARE = 0.7
MOST_KEYS = 1000
LONGEST_NAME = 1024
# Of each database of a live shard, so many keys are measured only because they might be near.
MOST_PROBES = 2000


class NearKeys(KeyList):
    """Each key's `details` has the limit that it is closest to, under "length" or "memory"."""

    def __init__(self) -> None:
        super().__init__()
        # A key that is no closer than this would be dropped at once.
        self.least_share = NEAR_SHARE
        self.probes = 0

    def consider(self, db: int, name: bytes, key: KeyState, limits: Limits) -> None:
        """For a key that is over none of the limits."""
        longest = limits.string_bytes if key.type == "string" else limits.elements
        by_length, by_memory = (key.length or 0) / max(longest, 1), key.bytes / max(limits.memory_bytes, 1)
        if (by_length >= self.least_share or by_memory >= self.least_share) and len(name) <= LONGEST_NAME:
            nearing = {"length": longest} if by_length >= by_memory else {"memory": limits.memory_bytes}
            self.add(BigKey(db, name, key, [], nearing))

    def add(self, key: BigKey) -> None:
        super().add(key)
        if len(self._keys) > 2 * MOST_KEYS:
            self.closest_first()

    def closest_first(self) -> list[BigKey]:
        """Drops what is past the limit. Of keys that are equally close, those met first stay."""
        kept = sorted(self._keys.values(), key=lambda key: -share(key))[:MOST_KEYS]
        if len(kept) == MOST_KEYS:
            self.least_share = share(kept[-1]) + 1e-9
        self._keys = {(key.db, key.name): key for key in kept}
        return kept

    def to_state(self) -> dict[str, Any]:
        self.closest_first()
        return {**super().to_state(), "probes": self.probes}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        keys = super().from_state(state)
        keys.probes = state["probes"]
        keys.closest_first()
        return keys


def share(key: BigKey) -> float:
    ((measure, limit),) = (key.details or {}).items()
    return (key.state.bytes if measure == "memory" else key.state.length or 0) / max(limit, 1)
