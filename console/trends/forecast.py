"""Growth and forecasts, from those parts of a history that can be compared."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import combinations, pairwise
from statistics import median
from typing import Literal, NamedTuple

from console.trends.series import DAY, Basis, Point

Measure = Literal["bytes", "amount"]
# Seconds and values.
Curve = list[tuple[float, float]]

GROWTH_DAYS, SHORTEST_GROWTH_SECONDS = 7, DAY / 2
# Older points say nothing of today's growth.
STALE_DAYS = 35
# Tried in turn, so that a long steady history counts, and so does a new trend after a remedy.
WINDOW_DAYS = (35, 14, 7)
LEAST_POINTS, LEAST_DAYS = 4, 2.5
# How much of the variation a straight line must explain, and how far the rate of a part may differ from it.
LEAST_FIT, MOST_BEND = 0.85, 3
# A forecast reaches no further than this many times the history that it stands on.
REACH = 6


class Line(NamedTuple):
    """Steady growth, from the last value on."""

    at: float
    value: float
    per_day: float
    days: float

    def reaches(self, limit: float) -> datetime | None:
        """None if it is there already, or if that is too far off to tell."""
        days = (limit - self.value) / self.per_day
        return datetime.fromtimestamp(self.at + days * DAY, UTC) if 0 <= days <= REACH * self.days else None


def growth(points: Sequence[Point], now: float, measure: Measure = "bytes") -> float | None:
    """The net change a day over the last week, or since the scan before it. None if too little can be compared."""
    curve = comparable(points, now, measure)
    start = max((at for at, _ in curve if at <= curve[-1][0] - GROWTH_DAYS * DAY), default=0)
    recent = [each for each in curve if each[0] >= start]
    seconds = recent[-1][0] - recent[0][0] if recent else 0
    return (recent[-1][1] - recent[0][1]) / seconds * DAY if seconds >= SHORTEST_GROWTH_SECONDS else None


def steady_line(points: Sequence[Point], now: float, measure: Measure = "bytes") -> Line | None:
    """None for a history that is short, flat, erratic, or a single jump."""
    curve = comparable(points, now, measure)
    daily = list({(curve[-1][0] - at + DAY / 2) // DAY: (at, value) for at, value in curve}.values())
    for days in WINDOW_DAYS:
        window = [each for each in daily if each[0] >= daily[-1][0] - (days + 0.5) * DAY]
        if rate := _steady_rate(window):
            return Line(*window[-1], rate * DAY, (window[-1][0] - window[0][0]) / DAY)
    return None


def recent_sizes(points: Sequence[Point]) -> list[float]:
    """For a sparkline: one a day, or all while there are hardly any days."""
    curve = comparable(points, points[-1].at, "bytes") if points else []
    daily = list({at // DAY: value for at, value in curve}.values())
    return daily if len(daily) > 2 else [value for _, value in curve]


def comparable(points: Sequence[Point], now: float, measure: Measure) -> Curve:
    """The recent history of one method, ending in its last value. A step to another basis is cut, time and all."""
    recent = [point for point in points if point.at >= now - STALE_DAYS * DAY]
    if measure == "amount":
        # Counts are exact by every method and version.
        recent = [point._replace(basis=Basis(address=point.basis.address)) for point in recent]
    recent = of_main_method(recent)
    if not recent:
        return []
    curve: Curve = [(recent[-1].at, getattr(recent[-1], measure))]
    for after, before in pairwise(reversed(recent)):
        if after.basis == before.basis and after.at > before.at:
            at, value = curve[-1]
            curve.append((at - after.at + before.at, value - getattr(after, measure) + getattr(before, measure)))
    return curve[::-1]


def of_main_method(points: Sequence[Point]) -> list[Point]:
    """The method that made most of the last few points, so that one uploaded file does not displace the scans."""
    usual = Counter(point.basis.method for point in reversed(points[-7:])).most_common(1)
    return [point for point in points if point.basis.method == usual[0][0]]


def _steady_rate(window: Curve) -> float | None:
    if len(window) < LEAST_POINTS or window[-1][0] - window[0][0] < LEAST_DAYS * DAY:
        return None
    if window[-1][1] <= window[0][1]:
        return None
    rate, half = _slope(window), (len(window) + 1) // 2
    # The last quarter too, since growth that has just stopped is what a forecast must not carry on.
    parts = window[:half], window[-half:], window[-max(len(window) // 4, 3) :]
    if not all(0 < rate / MOST_BEND <= _slope(part) <= rate * MOST_BEND for part in parts):
        return None
    misses = _spread([value - rate * (at - window[0][0]) for at, value in window])
    return rate if misses <= (1 - LEAST_FIT) * _spread([value for _, value in window]) else None


def _slope(curve: Curve) -> float:
    """Theil and Sen's: the median over all pairs, which one odd scan cannot move."""
    return median((last - first) / (end - start) for (start, first), (end, last) in combinations(curve, 2))


def _spread(values: list[float]) -> float:
    mean = sum(values) / len(values)
    return sum((value - mean) ** 2 for value in values)
