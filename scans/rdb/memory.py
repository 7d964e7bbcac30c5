"""What `MEMORY USAGE key SAMPLES 0` would say, on a 64-bit server with jemalloc. Compiled.

`model` has the fields of `versions.MemoryModel`.
"""

from typing import Any

from scans.rdb.layout import ABSENT, EMBSTR, INT, RAW
from scans.rdb.machine import bit_length, compiled, inlined

OBJECT, POINTER = 16, 8
QUICKLIST = 40
# With its first node, which has every level.
SKIPLIST = 688
_LONGEST_EMBSTR, _LARGEST_JOINED_FIELD = 44, 128
_BUCKET, _BUCKET_ENTRIES = 64, 7


@inlined
def allocated(size: int) -> int:
    """jemalloc's size classes: steps of 8 up to 64, and then four to each doubling."""
    step = 8 if size <= 64 else 1 << bit_length(size - 1) - 3
    return size + step - 1 & -step


@inlined
def sds(length: int) -> int:
    """A string with its header and terminator."""
    return length + (2 if 0 < length < 32 else 4 if length < 253 else 6 if length < 65531 else 10)


@inlined
def _growable_sds(length: int) -> int:
    return max(sds(length), length + 4)


@inlined
def packed(model: Any, size: int) -> int:
    return allocated(size) if model.rounds_packed else size


@inlined
def member(model: Any, length: int) -> int:
    return sds(length) if model.counts_requested and length < 32 else allocated(sds(length))


@inlined
def field(model: Any, name: int, value: int) -> int:
    if not model.joins_fields:
        return member(model, name) + member(model, value)
    joined = sds(name) + _growable_sds(value)
    if joined <= _LARGEST_JOINED_FIELD:
        return joined if model.counts_requested else allocated(joined)
    holder = POINTER + _growable_sds(name)
    return (holder if model.counts_requested else allocated(holder)) + allocated(sds(value))


@compiled
def ranked_members(model: Any, length: int) -> int:
    """Sixteen members of a sorted set. Of so many skip list nodes, twelve have one level and three have two."""
    inside = sds(length) if model.joins_members else 0
    node = inside + (32 if model.joins_members else 40)
    nodes = 12 * allocated(node) + 3 * allocated(node + 16) + allocated(node + 37)
    return nodes + (0 if model.joins_members else 16 * member(model, length))


@compiled
def table(model: Any, count: int) -> int:
    """A hash table without its elements.

    One that has just doubled keeps its old array until enough commands have touched it. A file does not say
    whether they have, so half of that array is counted.
    """
    if model.has_buckets:
        buckets = 1 << bit_length(max(count - 1, 0) // _BUCKET_ENTRIES)
        fill = count / (buckets * _BUCKET_ENTRIES)
        # Full buckets get a child, which grows likelier as the table fills.
        extra = 0.3 if buckets > 1 and fill < 0.58 else 0.4 * fill**4
        return int(model.table + buckets * _BUCKET * (1 + extra))
    slots = max(4, 1 << bit_length(max(count - 1, 0)))
    old_slots = slots // 4 if slots > 4 and count * 5 < slots * 4 else 0
    return int(model.table + (slots + old_slots) * POINTER + count * 24)


@inlined
def name(model: Any, key: Any) -> int:
    """The key itself, and the object that points to its value."""
    if not model.joins_strings_to:
        return OBJECT + 24 + allocated(sds(key.name_length))
    return allocated(_joined_name(key))


@inlined
def _joined_name(key: Any) -> int:
    return OBJECT + 1 + sds(key.name_length) + (POINTER if key.expires != ABSENT else 0)


@inlined
def set_string(model: Any, key: Any, is_integer: bool) -> None:
    """Sets the encoding and the whole size."""
    own, value = name(model, key), _growable_sds(key.length)
    if is_integer:
        key.encoding, key.bytes = INT, own
    elif not model.joins_strings_to and key.length <= _LONGEST_EMBSTR:
        key.encoding, key.bytes = EMBSTR, own - OBJECT + packed(model, OBJECT + value)
    elif _joined_name(key) + value <= model.joins_strings_to:
        key.encoding, key.bytes = EMBSTR, allocated(_joined_name(key) + value)
    else:
        key.encoding, key.bytes = RAW, own + allocated(sds(key.length))
