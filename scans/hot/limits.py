"""When a key is hot."""

import re
from dataclasses import dataclass, replace

from keywatch import keynames, units
from scans.analysis.thresholds import compile_glob

MOST_PATTERNS = 100


@dataclass(frozen=True)
class HotLimits:
    ops_per_second: int = 1000
    # Of a node's operations, CPU or traffic, unless the node is idle.
    share_percent: int = 10
    lfu_counter: int = 100
    # Globs with limits of their own. The first that matches a key applies.
    patterns: tuple[tuple[re.Pattern[bytes], "HotLimits"], ...] = ()

    def of_key(self, name: bytes) -> "HotLimits":
        return next((limits for glob, limits in self.patterns if glob.match(name)), self)


def parse_pattern_limits(text: str, usual: HotLimits) -> HotLimits:
    """Lines like `session:* = 5,000/s 30% lfu 200`. What a line leaves out stays as usual."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) > MOST_PATTERNS:
        raise ValueError(f"At most {MOST_PATTERNS} patterns can have thresholds of their own.")
    return replace(usual, patterns=tuple(_parse_line(line, usual) for line in lines))


def _parse_line(line: str, usual: HotLimits) -> tuple[re.Pattern[bytes], HotLimits]:
    glob, _, figures = line.rpartition("=")
    match = len(line) <= 300 and re.fullmatch(
        r"(?:(?P<ops>\d+(?:[,._ ]\d{3})*)\s*(?:ops)?(?:/s)?(?![\d%]|\s*%))?[\s,]*"
        r"(?:(?P<share>100|[1-9]\d?)\s*%)?[\s,]*(?:lfu\s*(?P<lfu>\d{1,3}))?",
        figures.strip().lower(),
    )
    if not (match and glob.strip() and any(match.groups())):
        raise ValueError(f"“{line[:60]}” is not a threshold. Write it like session:* = 5000/s 30% lfu 200.")
    return compile_glob(keynames.parse(glob.strip())), HotLimits(
        units.parse_count(match["ops"]) if match["ops"] else usual.ops_per_second,
        int(match["share"] or usual.share_percent),
        int(match["lfu"] or usual.lfu_counter),
    )
