"""The keys that are over a threshold, in bounded memory."""

from base64 import b64decode, b64encode
from typing import Any, NamedTuple, Self

from keywatch.servers.measure import KeyState
from scans.analysis import cost

MOST_KEYS = 50_000
MOST_NAME_BYTES = 32 * 1024**2


class BigKey(NamedTuple):
    db: int
    name: bytes
    state: KeyState
    exceeds: list[str]
    # What only a file tells: `largest_element`, and `idle_seconds` or `lfu_counter`.
    details: dict[str, int] | None = None

    @property
    def read_seconds(self) -> float:
        return cost.read_seconds(self.state.type, self.state.length, self.state.bytes)

    @property
    def delete_seconds(self) -> float:
        return cost.delete_seconds(self.state.type, self.state.length, self.state.bytes)

    @property
    def harm_seconds(self) -> float:
        return cost.harm_seconds(self.state.type, self.state.length, self.state.bytes)


class KeyList:
    def __init__(self) -> None:
        # SCAN may give a key twice.
        self._keys: dict[tuple[int, bytes], BigKey] = {}
        self.dropped = 0

    def add(self, key: BigKey) -> None:
        self._keys[key.db, key.name] = key

    def merge(self, other: Self) -> None:
        self.dropped += other.dropped
        for key in other._keys.values():
            self.add(key)

    def to_state(self) -> dict[str, Any]:
        keys = [
            [
                key.db,
                b64encode(key.name).decode(),
                [getattr(key.state, name) for name in KeyState.__slots__],
                key.exceeds,
                key.details,
            ]
            for key in self._keys.values()
        ]
        return {"keys": keys, "dropped": self.dropped}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        keys = cls()
        keys.dropped = state["dropped"]
        for db, name, facts, *rest in state["keys"]:
            keys.add(BigKey(db, b64decode(name), KeyState(*facts), *rest))
        return keys


class BigKeys(KeyList):
    def __init__(self) -> None:
        super().__init__()
        self._name_bytes = 0

    def add(self, key: BigKey) -> None:
        super().add(key)
        self._name_bytes += len(key.name)
        if len(self._keys) > MOST_KEYS * 1.25 or self._name_bytes > MOST_NAME_BYTES * 1.25:
            self.worst_first()

    def worst_first(self) -> list[BigKey]:
        """Drops what is past the limits."""
        kept, self._name_bytes = {}, 0
        for key in sorted(self._keys.values(), key=lambda key: (-key.harm_seconds, key.db, key.name))[:MOST_KEYS]:
            if self._name_bytes + len(key.name) <= MOST_NAME_BYTES:
                kept[key.db, key.name] = key
                self._name_bytes += len(key.name)
        self.dropped += len(self._keys) - len(kept)
        self._keys = kept
        return list(kept.values())
