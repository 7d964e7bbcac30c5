"""Size a collection's elements, one bounded step at a time. Values are measured and dropped.

COUNT bounds elements and not bytes, and only a hash can tell an element's size without sending it. So a step
starts at one element, at most doubles, and shrinks as soon as replies grow.
"""

from collections.abc import Callable
from typing import NamedTuple

from keywatch import keynames
from keywatch.servers.errors import Refused
from scans.live.inspect_pacing import PacedReader

STEP_BYTES = 128 * 1024
LONGEST_LABEL = 200


class Step(NamedTuple):
    # Each element's bytes, and what may be shown of it: a field's name, an index, an entry's ID, or nothing.
    elements: list[tuple[int, bytes]]
    # Where to go on, or None at the end.
    cursor: str | None
    bytes_read: int


class Walk(NamedTuple):
    step: Callable[[PacedReader, bytes, str, int], Step]
    most: int
    # Writers can add to its end faster than it is read.
    is_ordered: bool = False


def next_count(count: int, step: Step, most: int) -> int:
    fitting = STEP_BYTES * max(len(step.elements), 1) // max(step.bytes_read, 1)
    return max(1, min(count * 2, fitting, most))


def label(element: bytes) -> str:
    return keynames.show(element, LONGEST_LABEL)


def _following(cursor: bytes) -> str | None:
    return None if cursor == b"0" else cursor.decode()


def _hash_by_lengths(paced: PacedReader, key: bytes, cursor: str, count: int) -> Step:
    following, names = paced.call("HSCAN", key, cursor or 0, "COUNT", count, "NOVALUES")
    lengths = paced.pipeline([["HSTRLEN", key, name] for name in names]) if names else []
    elements = [(len(name) + length, name) for name, length in zip(names, lengths, strict=True)]
    return Step(elements, _following(following), sum(map(len, names)))


def _hash(paced: PacedReader, key: bytes, cursor: str, count: int) -> Step:
    following, items = paced.call("HSCAN", key, cursor or 0, "COUNT", count)
    elements = [(len(name) + len(value), name) for name, value in zip(items[::2], items[1::2], strict=True)]
    return Step(elements, _following(following), sum(map(len, items)))


def _set(paced: PacedReader, key: bytes, cursor: str, count: int) -> Step:
    following, members = paced.call("SSCAN", key, cursor or 0, "COUNT", count)
    return Step([(len(member), b"") for member in members], _following(following), sum(map(len, members)))


def _sorted_set(paced: PacedReader, key: bytes, cursor: str, count: int) -> Step:
    following, items = paced.call("ZSCAN", key, cursor or 0, "COUNT", count)
    # A score is a double.
    return Step([(len(member) + 8, b"") for member in items[::2]], _following(following), sum(map(len, items)))


def _list(paced: PacedReader, key: bytes, cursor: str, count: int) -> Step:
    first = int(cursor or 0)
    # Large elements come in runs, so look at the far end of a step before taking it.
    while count > 1:
        last = paced.call("LRANGE", key, first + count - 1, first + count - 1)
        if last and len(last[0]) * count <= STEP_BYTES:
            break
        count //= 2
    values = paced.call("LRANGE", key, first, first + count - 1)
    elements = [(len(value), b"%d" % index) for index, value in enumerate(values, first)]
    return Step(elements, str(first + count) if len(values) == count else None, sum(map(len, values)))


def _stream(paced: PacedReader, key: bytes, cursor: str, count: int) -> Step:
    entries = paced.call("XRANGE", key, cursor or "-", "+", "COUNT", count)
    elements = [(sum(map(len, items)), entry_id) for entry_id, items in entries]
    following = id_after(entries[-1][0]) if len(entries) == count else None
    return Step(elements, following, sum(size for size, _ in elements))


def id_after(entry_id: bytes) -> str | None:
    """The next possible ID in a stream. XRANGE can exclude its start only from 6.2."""
    milliseconds, sequence = map(int, entry_id.split(b"-"))
    milliseconds, sequence = divmod((milliseconds << 64) + sequence + 1, 2**64)
    return f"{milliseconds}-{sequence}" if milliseconds < 2**64 else None


# Tables are scanned in hash order, so large elements are spread evenly and show early. A stream may turn from small
# entries to large ones without warning, so its steps stay shortest.
WALKS = {
    "hash": Walk(_hash, 128),
    "set": Walk(_set, 128),
    "zset": Walk(_sorted_set, 128),
    "list": Walk(_list, 128, is_ordered=True),
    "stream": Walk(_stream, 32, is_ordered=True),
}


def walk_for(paced: PacedReader, key: bytes, type_name: str) -> Walk:
    if type_name == "hash":
        try:
            paced.pipeline([["HSCAN", key, 0, "COUNT", 1, "NOVALUES"], ["HSTRLEN", key, ""]])
        except Refused as refusal:
            if refusal.is_temporary or refusal.is_redirect:
                raise
        else:
            return Walk(_hash_by_lengths, 256)
    return WALKS[type_name]
