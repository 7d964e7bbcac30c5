"""What the keys that a source named are: their database, type and size, or that they do not exist."""

from contextlib import ExitStack
from typing import NamedTuple

from keywatch.servers.connection import key_counts
from keywatch.servers.errors import Refused, ServerError
from keywatch.servers.measure import KeyState, measure
from keywatch.servers.reading import Reader
from keywatch.servers.target import Address, Target
from keywatch.servers.topology import Topology

MOST_DATABASES = 16
MOST_REMEMBERED = 20_000


class Facts(NamedTuple):
    db: int
    state: KeyState | None = None
    # None where the server would not say.
    missing: bool | None = None


class Lookup(ExitStack):
    """Each key is asked about once, and alone, so that no client waits behind more than one measurement."""

    def __init__(self, target: Target, topology: Topology) -> None:
        super().__init__()
        self._target, self._topology = target, topology
        self._readers: dict[tuple[Address, int], Reader | None] = {}
        self._known: dict[tuple[int, bytes], Facts] = {}

    def __enter__(self) -> "Lookup":
        return self

    def owner(self, name: bytes) -> str:
        try:
            return str(self._topology.shard_of(name).primary)
        except ServerError:
            return ""

    def facts(self, db: int, name: bytes) -> Facts:
        if len(self._known) > MOST_REMEMBERED:
            self._known.clear()
        if (db, name) not in self._known:
            self._known[db, name] = self._measure(db, name)
        return self._known[db, name]

    def database_of(self, name: bytes) -> int | None:
        """For HOTKEYS, which names none. None for a key that may belong to a database outside the target's."""
        own = self._target.db
        reader = self._reader(name, own or 0)
        in_use = sorted(key_counts(reader.facts)) if reader else []
        if own is not None:
            return own if set(in_use) <= {own} or self.facts(own, name).state else None
        holding = (db for db in in_use[:MOST_DATABASES] if self.facts(db, name).state)
        return next(holding, in_use[0] if len(in_use) == 1 else 0)

    def _measure(self, db: int, name: bytes) -> Facts:
        if reader := self._reader(name, db):
            try:
                (state,) = measure(reader, [name])
                return Facts(db, state, state is None)
            except Refused:
                pass
            except ServerError:
                self._readers[reader.address, db] = None
        return Facts(db)

    def _reader(self, name: bytes, db: int) -> Reader | None:
        if not self.owner(name):
            return None
        address = self._topology.shard_of(name).primary
        if (address, db) not in self._readers:
            self._readers[address, db] = None
            try:
                reader = self.enter_context(Reader(self._target, address))
                if db:
                    reader.call("SELECT", db)
            except ServerError:
                return None
            self._readers[address, db] = reader
        return self._readers[address, db]
