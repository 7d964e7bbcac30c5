"""Count the keys in MONITOR's lines. Values are in those lines too, and nothing of them is kept.

A saturated server slows down during a burst, so lines per second would be too few. A key's rate is its share of the
lines, times the commands per second that INFO gives for the whole watch.
"""

import codecs
import re
from collections import Counter, defaultdict
from functools import lru_cache

from keywatch.servers.connection import Connection
from keywatch.servers.measure import LENGTH_COMMANDS
from keywatch.servers.slots import slot_of
from keywatch_client import commands
from keywatch_client.counting import TopCounter
from scans.analysis.shapes import polish, rough_shapes
from scans.hot.sightings import LONGEST_NAME, MONITOR, MOST_KEYS, Load, Sighting
from scans.live.slow_log_keys import UNKNOWN_COMMAND, Shape, shapes_of

CAPACITY = 4096
# Fewer lines than this say too little for a rate.
LEAST_LINES = 8
MOST_UNLISTED_COMMANDS = 200
_QUOTED = rb'"([^"\\\r]*+(?:\\.[^"\\\r]*+)*+)"'
_LINE = re.compile(rb'^\+[\d.]+ \[(\d+) ([^"]+?)(?::\d+)?\] "([^"]*)"(?: %b([^\r]*))?' % _QUOTED, re.M)
_ARGUMENT = re.compile(_QUOTED)
_MEASURING = {"TYPE", "PTTL", *LENGTH_COMMANDS.values()}
_polish = lru_cache(CAPACITY)(polish)

# Database, key, command and calling host.
Access = tuple[int, bytes, str, bytes]


class Sample:
    def __init__(self, connection: Connection, db: int | None, *, is_primary: bool, is_cluster: bool) -> None:
        self._connection, self._db, self._is_primary, self._is_cluster = connection, db, is_primary, is_cluster
        self._lines = 0
        self._keys = TopCounter[tuple[int, bytes]](CAPACITY)
        self._accesses = TopCounter[Access](CAPACITY)
        self._patterns = TopCounter[bytes](CAPACITY // 8)
        self._slots: Counter[int] = Counter()
        # Commands that the library does not list, such as those of modules and renamed ones.
        self._unlisted: dict[bytes, Shape] = {}

    def add(self, stream: bytes) -> None:
        accesses: dict[Access, int] = defaultdict(int)
        for (db, host, typed, first, rest), times in Counter(_LINE.findall(stream)).items():
            command, key_at = self._identify(typed.upper())
            # The burst's own.
            self._lines += times * (command != "WAIT")
            # A script's commands have lines of their own, and a replica's writes were counted on its primary.
            if command in commands.SCRIPTS or not (self._is_primary or command in commands.READS):
                continue
            if self._db in (None, int(db)):
                for key in _keys_in(command, key_at, first, rest):
                    name = codecs.escape_decode(key)[0] if b"\\" in key else key
                    if len(name) <= LONGEST_NAME:
                        accesses[int(db), name, command, host] += times
        keys: dict[tuple[int, bytes], int] = defaultdict(int)
        for access, times in accesses.items():
            keys[access[:2]] += times
        self._accesses.update(accesses)
        self._keys.update(keys)
        shapes: dict[bytes, int] = defaultdict(int)
        for ((_, name), times), shape in zip(keys.items(), rough_shapes([name for _, name in keys]), strict=True):
            shapes[_polish(shape)] += times
            if self._is_cluster:
                self._slots[slot_of(name)] += times
        self._patterns.update(shapes)

    def sightings(self, load: Load) -> list[Sighting]:
        top = [key for key, lines in self._keys.counts().most_common(MOST_KEYS) if lines >= LEAST_LINES]
        found = {(db, name): Sighting(MONITOR, name, db) for db, name in top}
        for (db, name, command, host), lines in self._accesses.counts().items():
            # Once is how often the watch itself asks these.
            if (sighting := found.get((db, name))) and not (lines == 1 and command in _MEASURING):
                caller = "a script" if host == b"lua" else host.decode(errors="replace")
                sighting.commands[command] = sighting.commands.get(command, 0) + self._rate(lines, load)
                sighting.callers[caller] = sighting.callers.get(caller, 0) + self._rate(lines, load)
        return [sighting for sighting in found.values() if sighting.commands]

    def patterns(self, load: Load) -> dict[bytes, float]:
        return {shape: self._rate(lines, load) for shape, lines in self._patterns.counts().most_common(MOST_KEYS)}

    def slots(self, load: Load) -> dict[int, float]:
        return {slot: self._rate(lines, load) for slot, lines in self._slots.most_common(MOST_KEYS)}

    def _rate(self, lines: int, load: Load) -> float:
        return lines / max(self._lines, 1) * load.ops

    def _identify(self, typed: bytes) -> tuple[str, int]:
        """Its usual name, since a new one is a secret, and where its first key stands if the library does not know."""
        if (command := typed.decode()) in commands.KEYED or command == "WAIT":
            return command, 0
        if typed not in self._unlisted and len(self._unlisted) < MOST_UNLISTED_COMMANDS:
            self._unlisted[typed] = shapes_of(self._connection, [typed]).get(typed, Shape(UNKNOWN_COMMAND))
        shape = self._unlisted.get(typed, Shape(UNKNOWN_COMMAND))
        # The slow log keeps the pattern of KEYS in a key's place.
        return shape.name, 0 if shape.name == "KEYS" else shape.first


def _keys_in(command: str, key_at: int, first: bytes, rest: bytes) -> list[bytes]:
    if command in commands.KEYED and command not in commands.ONE_KEY:
        return commands.keys_of(command, [command, first, *_ARGUMENT.findall(rest)])
    return [first] if command in commands.ONE_KEY or key_at == 1 else []
