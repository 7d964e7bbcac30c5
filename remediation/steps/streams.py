"""A stream as records: its groups and pending entries, then its entries, then its counters.

XCLAIM takes only an ID that is in the stream, and a pending entry may have been deleted. So the pending ones come
first, each with a stand-in entry, and the stream is emptied and set back to 0-0 before the real entries are added.
"""

import time
from collections.abc import Iterator
from typing import Any

from keywatch.servers.connection import Command, as_map
from keywatch.servers.distrust import Paging
from remediation.steps.records import KEY, Chunks, Source, commands_record

_REWIND: list[Command] = [["XTRIM", KEY, "MAXLEN", 0], ["XSETID", KEY, "0-0"]]
MOST_PER_RECORD = 500


def read_stream(source: Source, position: list[Any] | None) -> Chunks:
    """A position is a group's number, or None once past the groups, and the last ID that was read."""
    group_number, after = position or (0, "")
    groups = [as_map(group) for group in source.read("XINFO", "GROUPS", source.name)]
    if position is None:
        yield [commands_record([["XADD", KEY, "0-1", "", ""], *_REWIND])], 0, [0, ""]
    if group_number is not None:
        for number in range(group_number, len(groups)):
            for commands, last in _group(source, groups[number]["name"], after):
                yield [commands_record(commands)], 0, [number, last]
            after = ""
            yield [], 0, [number + 1, after]
    for records, count, last in read_entries(source, after, "+"):
        yield records, count, [None, last]
    summary = as_map(source.read("XINFO", "STREAM", source.name))
    counters = _options(summary, ENTRIESADDED="entries-added", MAXDELETEDID="max-deleted-entry-id")
    ending: list[Command] = [["XSETID", KEY, summary["last-generated-id"], *counters]]
    for group in groups:
        read = _options(group, ENTRIESREAD="entries-read")
        ending.append(["XGROUP", "SETID", KEY, group["name"], group["last-delivered-id"], *read])
    yield [commands_record(ending)], 0, [None, summary["last-generated-id"].decode()]


def read_entries(source: Source, after: str, end: str, most: int | None = None) -> Chunks:
    paging = Paging(source.node.address, most or source.length)
    while most is None or most > 0:
        count = min(source.batch.count, most or source.batch.count)
        entries = source.read("XRANGE", source.name, f"({after}" if after else "-", end, "COUNT", count)
        if entries:
            paging.turn(len(entries), after, entries[-1][0].decode())
            after, most = entries[-1][0].decode(), most and most - len(entries)
            yield [commands_record([["XADD", KEY, id_, *values] for id_, values in entries])], len(entries), after
        if len(entries) < count:
            return


def _group(source: Source, group: bytes, after: str) -> Iterator[tuple[list[Command], str]]:
    if not after:
        consumers = [as_map(each)["name"] for each in source.read("XINFO", "CONSUMERS", source.name, group)]
        creating: list[Command] = [["XGROUP", "CREATECONSUMER", KEY, group, name] for name in consumers]
        yield [["XGROUP", "CREATE", KEY, group, "0-0"], *creating], "0-0"
        after = "0-0"
    paging = Paging(source.node.address, source.read("XPENDING", source.name, group)[0])
    while True:
        count = min(source.batch.count, MOST_PER_RECORD)
        pending = source.read("XPENDING", source.name, group, f"({after}", "+", count)
        if not pending:
            return
        paging.turn(len(pending), after, pending[-1][0].decode())
        now, after = int(time.time() * 1000), pending[-1][0].decode()
        commands: list[Command] = []
        for id_, consumer, idle, deliveries in pending:
            claim: Command = ["XCLAIM", KEY, group, consumer, 0, id_, "TIME", now - idle, "JUSTID"]
            # Redis 8.8 shows an entry that was released with XNACK as idle for -1 ms.
            release: Command = ["XNACK", KEY, group, "FAIL", "IDS", 1, id_]
            commands += [
                ["XADD", KEY, id_, "", ""],
                [*(release if idle < 0 else claim), "RETRYCOUNT", deliveries, "FORCE"],
            ]
        yield [*commands, *_REWIND], after


def _options(info: dict[str, Any], **names: str) -> list[Any]:
    """Those that the server reports: 6.2 has none of these counters."""
    return [part for option, name in names.items() if info.get(name) is not None for part in (option, info[name])]
