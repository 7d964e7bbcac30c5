"""How to split a big key."""

import math
from datetime import timedelta

from keywatch import keynames
from keywatch.servers.slots import hash_tag
from scans.analysis.thresholds import Limits

MOST_SHARDS = 4096
# Shards are not all equally long.
HEADROOM = 1.15
LONGEST_KEY = 1024
GROWTH_WINDOW = timedelta(days=90)
# Over less than this, one burst would pass for a trend.
SHORTEST_TREND = timedelta(hours=12)


def shards_needed(length: float, bytes_each: float, limits: Limits) -> float:
    """So that each stays under the limits."""
    return HEADROOM * length * max(1 / limits.elements, bytes_each / limits.memory_bytes)


def shard_count(needed: float) -> int:
    return min(2 ** max(math.ceil(math.log2(needed)), 1), MOST_SHARDS)


def spreading_template(key: bytes, suffix: bytes = b":{shard}") -> str:
    """For a key with a hash tag. The number goes inside it, so that names keep the prefix that an ACL may want."""
    tag = b"{" + (hash_tag(key) or b"")
    return keynames.show(key.replace(tag + b"}", tag + suffix + b"}", 1))
