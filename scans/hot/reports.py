"""Add up what applications report."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from scans.hot.sightings import MOST_KEYS, REPORTS, Sighting


@dataclass(frozen=True)
class Reported:
    """One process's count for one key."""

    host: str
    db: int
    name: bytes
    seconds: float
    commands: Mapping[str, int]
    absorbed: int = 0
    follows_rules: bool = False


def add_up(counts: Iterable[Reported], most: int = 2 * MOST_KEYS) -> list[Sighting]:
    """Busiest first."""
    found: dict[tuple[int, bytes], Sighting] = {}
    for each in counts:
        sighting = found.setdefault((each.db, each.name), Sighting(REPORTS, each.name, each.db))
        for command, calls in each.commands.items():
            sighting.commands[command] = sighting.commands.get(command, 0) + calls / each.seconds
        rate = sum(each.commands.values()) / each.seconds
        sighting.callers[each.host] = sighting.callers.get(each.host, 0) + rate
        sighting.through_library += rate * each.follows_rules
        sighting.absorbed += each.absorbed / each.seconds
    return sorted(found.values(), key=lambda sighting: -sum(sighting.commands.values()) - sighting.absorbed)[:most]
