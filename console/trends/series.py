"""A history of sizes, in bounded space.

Format 1: the version byte, then Zstandard over JSON with the list of bases and a column of differences for each figure.
"""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import accumulate, pairwise
from typing import NamedTuple

import zstandard

from keywatch import formats
from scans.models import Scan

FORMAT = 1
HOUR, DAY = 3600, 86_400
# Up to each age, one point stays for each span.
TIERS = ((2 * DAY, HOUR), (90 * DAY, DAY), (365 * DAY, 7 * DAY), (float("inf"), 30 * DAY))
NEWEST_KEPT, MOST_POINTS = 12, 200


class Basis(NamedTuple):
    """What a size depends on besides the data. Sizes on two bases are never subtracted."""

    # A key of METHODS.
    method: str = "live"
    # Empty if it is not known.
    version: str = ""
    # The start of the instance's address digest.
    address: str = ""


METHODS = {"live": "Live scans", "lengths": "Live scans, sized by lengths", "file": "RDB files"}


class Point(NamedTuple):
    # Unix seconds.
    at: int
    bytes: int
    # Keys of an instance or pattern, or the length of a key. Zero if it is not known.
    amount: int = 0
    basis: Basis = Basis()

    @property
    def moment(self) -> datetime:
        return datetime.fromtimestamp(self.at, UTC)


def basis_of(scan: Scan) -> Basis:
    method = "file" if scan.from_files else "lengths" if scan.sized_by_lengths else "live"
    return Basis(method, scan.server_version, scan.address_digest[:8])


def pack(points: list[Point]) -> bytes:
    bases = {basis: place for place, basis in enumerate(dict.fromkeys(point.basis for point in points))}
    rows = [(*point[:3], bases[point.basis]) for point in points]
    columns = [[after - before for before, after in pairwise((0, *column))] for column in zip(*rows, strict=True)]
    text = json.dumps([list(bases), columns], separators=(",", ":"))
    return bytes([FORMAT]) + zstandard.compress(text.encode(), 1)


def unpack(stored: bytes | memoryview) -> list[Point]:
    if not stored:
        return []
    formats.require(stored[0], FORMAT, "This trend")
    listed, columns = json.loads(zstandard.decompress(stored[1:]))
    bases = [Basis(*each) for each in listed]
    rows = zip(*map(accumulate, columns), strict=True)
    return [Point(at, size, amount, bases[place]) for at, size, amount, place in rows]


def merge(*histories: Iterable[Point]) -> list[Point]:
    """Oldest first, and thinned. Adding a point twice changes nothing."""
    unique = {(point.at, point.basis): point for history in histories for point in history}
    return _thinned(sorted(unique.values(), key=lambda point: point.at))


def _thinned(points: list[Point]) -> list[Point]:
    older, newest = points[:-NEWEST_KEPT], points[-NEWEST_KEPT:]
    # The first point on a basis dates an upgrade, so it stays beside the last of each span.
    firsts: dict[Basis, int] = {}
    lasts: dict[tuple[Basis, int, int], int] = {}
    for place, point in enumerate(older):
        span = next(span for age, span in TIERS if newest[-1].at - point.at <= age)
        firsts.setdefault(point.basis, place)
        lasts[point.basis, span, point.at // span] = place
    kept = [older[place] for place in sorted({*firsts.values(), *lasts.values()})] + newest
    while len(kept) > MOST_POINTS:
        # No span of time is ever lost: the point goes whose neighbours are closest, for its age.
        del kept[min(range(1, len(kept) - NEWEST_KEPT), key=lambda place: _worth(kept, place))]
    return kept


def _worth(points: list[Point], place: int) -> tuple[bool, float]:
    before, point, after = points[place - 1 : place + 2]
    return point.basis != before.basis, (after.at - before.at) / (points[-1].at - point.at + 1)
