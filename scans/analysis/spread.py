"""How keys and bytes are spread over a cluster's slots and hash tags."""

from binascii import crc_hqx
from collections import Counter
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keywatch.servers.slots import SLOT_COUNT, hash_tag

MOST_TAGS = 1000
LONGEST_TAG = 256


class Spread:
    def __init__(self) -> None:
        self.slot_keys = np.zeros(SLOT_COUNT, np.int64)
        self.slot_bytes = np.zeros(SLOT_COUNT, np.int64)
        # Rare tags are forgotten from time to time, so these are lower bounds.
        self.tag_keys: Counter[bytes] = Counter()
        self.tag_bytes: Counter[bytes] = Counter()

    def add(self, names: Sequence[bytes], sizes: NDArray[np.int64]) -> None:
        hashed = names
        if b"{" in b"".join(names):
            tags = [hash_tag(name) if 0x7B in name else None for name in names]
            hashed = [tag or name for tag, name in zip(tags, names, strict=True)]
            for tag, size in zip(tags, sizes.tolist(), strict=True):
                if tag and len(tag) <= LONGEST_TAG:
                    self.tag_keys[tag] += 1
                    self.tag_bytes[tag] += size
            self._forget_rare_tags(above=20 * MOST_TAGS)
        slots = np.fromiter(map(crc_hqx, hashed, repeat(0)), np.intp, len(names)) % SLOT_COUNT
        np.add.at(self.slot_keys, slots, 1)
        np.add.at(self.slot_bytes, slots, sizes)

    def add_tags(self, tags: Sequence[bytes], keys: Sequence[int], sizes: Sequence[int]) -> None:
        """For a source that counts slots and tags itself. The tags are distinct."""
        self.tag_keys.update(dict(zip(tags, keys, strict=True)))
        self.tag_bytes.update(dict(zip(tags, sizes, strict=True)))
        self._forget_rare_tags(above=20 * MOST_TAGS)

    def merge(self, other: "Spread") -> None:
        self.slot_keys += other.slot_keys
        self.slot_bytes += other.slot_bytes
        self.tag_keys.update(other.tag_keys)
        self.tag_bytes.update(other.tag_bytes)
        self._forget_rare_tags(above=20 * MOST_TAGS)

    def to_state(self) -> dict[str, Any]:
        self._forget_rare_tags(above=MOST_TAGS)
        return {
            "slot_keys": self.slot_keys.tolist(),
            "slot_bytes": self.slot_bytes.tolist(),
            "tags": [[tag.hex(), keys, self.tag_bytes[tag]] for tag, keys in self.tag_keys.items()],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Spread":
        spread = cls()
        spread.slot_keys += state["slot_keys"]
        spread.slot_bytes += state["slot_bytes"]
        for tag, keys, size in state["tags"]:
            spread.tag_keys[bytes.fromhex(tag)], spread.tag_bytes[bytes.fromhex(tag)] = keys, size
        return spread

    def _forget_rare_tags(self, above: int) -> None:
        if len(self.tag_keys) > above:
            half = MOST_TAGS // 2
            kept = {tag for tag, _ in self.tag_keys.most_common(half) + self.tag_bytes.most_common(half)}
            self.tag_keys = Counter({tag: self.tag_keys[tag] for tag in kept})
            self.tag_bytes = Counter({tag: self.tag_bytes[tag] for tag in kept})
