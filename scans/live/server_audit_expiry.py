"""Check for a minute in which far more keys expire than usual."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from statistics import median

from scans.analysis.cost import Severity
from scans.analysis.report import MOST_EXPIRY_MINUTES
from scans.live.load_nodes import Node
from scans.live.server_audit import EXPIRY, Outcome, Problem

LEAST_KEYS = 10_000
# A burst is this share of the keys, or so many that their share does not matter.
LEAST_SHARE, MANY_KEYS = 0.05, 100_000
# It also stands out, or every cache with short TTLs would have one all day.
TIMES_USUAL = 3
NEARBY_MINUTES = 5


def check_expiry(expiries: Mapping[int, float], keys: int, nodes: Sequence[Node], now: float) -> Outcome:
    """`expiries` has the keys due in each minute, by the Unix time of its start."""
    usual = sum(_expired_per_minute(node) for node in nodes if node.is_primary)
    bursts = {
        minute: count
        for minute, count in expiries.items()
        if minute + 60 > now
        and count >= max(LEAST_KEYS, min(keys * LEAST_SHARE, MANY_KEYS))
        and count >= TIMES_USUAL * max(usual, _nearby(expiries, minute, now))
    }
    if not bursts:
        return Outcome(EXPIRY)
    minute = max(bursts, key=bursts.__getitem__)
    count = round(bursts[minute])
    share = min(count / max(keys, 1), 1)
    others = f" Other minutes with such a burst: {len(bursts) - 1}." if len(bursts) > 1 else ""
    problem = Problem(
        EXPIRY.encode(),
        Severity.HIGH if count >= MANY_KEYS and share >= 0.25 else Severity.MEDIUM,
        f"About {count:,} keys expire in the minute from {_clock(minute)}",
        f"That is an estimated {share:.0%} of the keys. Reclaiming them takes up to a quarter of the server's time, "
        f"and what they cached is asked of its source all at once.{others}",
        "Add a random part to the TTL where these keys are written, and spread the TTLs of those that exist.",
    )
    return Outcome(EXPIRY, [problem])


def _expired_per_minute(node: Node) -> float:
    # One burst on a young server is not yet its habit.
    return int(node.info.get("expired_keys", 0)) * 60 / max(int(node.info.get("uptime_in_seconds", 0)), 600)


def _nearby(expiries: Mapping[int, float], minute: int, now: float) -> float:
    around = [minute + 60 * step for step in range(-NEARBY_MINUTES, NEARBY_MINUTES + 1) if step]
    # A report keeps only the fullest minutes, and those that it left out may be nearly as full.
    unlisted = min(expiries.values()) if len(expiries) >= MOST_EXPIRY_MINUTES else 0
    return median(expiries.get(other, unlisted) for other in around if other + 60 > now)


def _clock(unix_time: int) -> str:
    # A TTL may end later than the calendar does.
    return datetime.fromtimestamp(min(unix_time, 253402300740), UTC).strftime("%Y-%m-%d %H:%M UTC")
