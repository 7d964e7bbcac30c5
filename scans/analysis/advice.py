"""What a finding costs and what to do about it, in plain words."""

from typing import NamedTuple

from keywatch import units
from keywatch.servers.measure import NO_TTL, KeyState
from scans.analysis import cost

# Redis frees values of up to 64 allocations inline, even on UNLINK.
_NOTICEABLE_SECONDS = 0.001
_ELEMENT_NAMES = {"hash": "field", "set": "member", "zset": "member", "list": "item"}
_READ_IN_PAGES = {
    "hash": "Read it with HGET, HMGET or HSCAN, never HGETALL.",
    "set": "Read it with SISMEMBER or SSCAN, never SMEMBERS.",
    "zset": "Read it a range at a time, never with ZRANGE 0 -1.",
    "list": "Read it a range at a time, never with LRANGE 0 -1.",
    "stream": "Give XRANGE and XREAD a COUNT.",
}
_SHRINK = {
    "string": "Compress the value, split off the parts that change often, or keep it in object storage.",
    "hash": "Split it into several hashes by field, so that each stays small.",
    "set": "Split it into several sets by member, so that each stays small.",
    "zset": "Trim the members that nobody ranks any more, or split it by period.",
    "list": "Trim it to the newest items. If it is a queue, find out why its consumers are behind.",
    "stream": "Trim it, and add MAXLEN or MINID to the XADD that fills it.",
}


class Explanation(NamedTuple):
    costs: list[str]
    advice: list[str]


def length_in_words(type_name: str, length: int | None) -> str:
    if length is None:
        return ""
    if type_name == "stream":
        return units.count(length, "entry", "entries")
    return units.count(length, "byte" if type_name == "string" else _ELEMENT_NAMES.get(type_name, "element"))


def ttl_in_words(ttl_ms: int | None) -> str:
    return "unknown" if ttl_ms is None else "none" if ttl_ms == NO_TTL else units.duration(ttl_ms / 1000)


def explain_key(key: KeyState) -> Explanation:
    reading, deleting = cost.read_seconds(key.type, key.length, key.bytes), cost.delete_seconds(key.type, key.length)
    reads_per_second = cost.GIGABIT_BYTES_PER_SECOND / max(key.bytes, 1)
    costs = [f"Reading it whole blocks every client for about {units.duration(reading)}."]
    if reads_per_second >= 2:
        costs.append(f"About {reads_per_second:,.0f} whole reads a second would fill a 1 Gbit link.")
    else:
        costs.append(f"One whole read fills a 1 Gbit link for about {units.duration(1 / reads_per_second)}.")
    if deleting >= _NOTICEABLE_SECONDS:
        expiry = ", and so will its expiry unless lazy freeing is on" if (key.ttl_ms or 0) > 0 else ""
        costs.append(f"DEL would block every client for about {units.duration(deleting)}{expiry}.")

    advice = []
    if cost.key_severity(key.type, key.length, key.bytes) == cost.Severity.LOW:
        advice.append("At this size it does little harm, unless it is read very often or keeps growing.")
    if key.type != "string" and key.length and key.bytes / key.length > 10 * 1024:
        average = units.size(key.bytes / key.length)
        advice.append(f"Its elements average {average}. Inspect it to find the large ones, and move those out.")
    else:
        advice += [table[key.type] for table in (_READ_IN_PAGES, _SHRINK) if key.type in table]
    if key.ttl_ms == NO_TTL:
        advice.append("It never expires. If it is a cache, give it a TTL.")
    advice.append("If nothing needs it, request an unlink. That takes a backup, blocks nobody, and can be undone.")
    return Explanation(costs, advice)


def explain_pattern(keys: int, byte_count: int, no_ttl_share: float | None) -> Explanation:
    average = units.size(byte_count / max(keys, 1))
    costs = [f"{keys:,} keys of about {average} each take {units.size(byte_count)}."]
    advice = []
    if no_ttl_share:
        costs.append(f"About {no_ttl_share:.0%} of them never expire.")
        advice.append("If they are a cache or sessions, set a TTL where they are written, and give the old ones one.")
    if byte_count / max(keys, 1) < 150:
        advice.append("Each key has about 50 bytes of overhead. Small hashes of 100 fields would hold these in less.")
    return Explanation(costs, advice or ["They expire by themselves. Check that their TTL is no longer than needed."])
