from dataclasses import dataclass

from keywatch.servers.pacing import GENTLE, Pace
from scans.analysis.thresholds import Thresholds


@dataclass(frozen=True)
class Options:
    thresholds: Thresholds = Thresholds()  # noqa: RUF009 (it is frozen)
    pace: Pace = GENTLE
    urgent: bool = False
    # Only keys that match this glob.
    match: bytes | None = None
    # Look for a few seconds, and estimate the rest.
    sample: bool = False
