"""Ways to take load off a hot key."""

import math

from keywatch import units
from scans.analysis.advice.facts import Advice, Facts, Step

STALE_SECONDS = 2
# Half of the rate at which a key counts as hot.
WRITES_PER_BUCKET = 500
MOST_COPIES = 8


def is_written_often(reads: float, writes: float) -> bool:
    """More than once a second, and in more than one call of a hundred."""
    return writes > max(1, reads / 100)


def cache_the_miss(facts: Facts) -> Advice | None:
    if not facts.is_missing:
        return None
    text = "Store a placeholder with a short TTL, or cache the miss in the application."
    return Advice("cache_the_miss", "Remember that it is missing", text)


def cache_locally(facts: Facts) -> Advice | None:
    if not _is_mostly_read(facts):
        return None
    text = f"Cache it in each application process for {STALE_SECONDS} s. That removes nearly all reads"
    if reads := facts.reads_per_second:
        text += f": {reads:,.0f} a second become {1 / STALE_SECONDS} for each process"
    if traffic := (facts.whole_reads_per_second or 0) * facts.reply_bytes:
        text += f", which saves up to {units.size(traffic)}/s"
    step = Step("cache_locally", "Cache it locally", "cache_locally", {"stale": STALE_SECONDS})
    return Advice("cache_locally", "Cache it locally", f"{text}.", (step,))


def copy(facts: Facts) -> Advice | None:
    if not _is_mostly_read(facts) or facts.primaries < 2 or facts.key.type != "string":
        return None
    copies = min(facts.primaries, MOST_COPIES)
    each = f"about {facts.reads_per_second / copies:,.0f} a second" if facts.reads_per_second else "a share"
    text = (
        f"Copies on {copies} nodes would each take {each} of its reads, for {units.size(copies * facts.key.bytes)} of "
        "memory. Replicas can take some too."
    )
    step = Step("copy", f"Spread {copies} copies", "spread_copies", {"copies": copies, "stale": STALE_SECONDS})
    return Advice("copy", "Copy it to other nodes", text, (step,))


def bucket(facts: Facts) -> Advice | None:
    writes = facts.writes_per_second or 0
    if not facts.is_hot or _is_mostly_read(facts):
        return None
    buckets = 2 ** max(math.ceil(math.log2(writes / WRITES_PER_BUCKET)), 1)
    text = (
        f"It is written {writes:,.0f} times a second, so a cached value would nearly always be out of date. Split it "
        f"instead: stock buckets for a counter, shards for a hash. {buckets} would each take about "
        f"{writes / buckets:,.0f} writes a second."
    )
    if facts.primaries < 2:
        text += " They share this server's one thread until it becomes a cluster, so batch the writes too."
    return Advice("bucket", "Spread its writes over buckets", text)


def _is_mostly_read(facts: Facts) -> bool:
    return facts.is_hot and not is_written_often(facts.reads_per_second or 0, facts.writes_per_second or 0)
