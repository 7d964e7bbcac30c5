"""Read a frozen value in bounded chunks, as records that say how to build it again.

A record is a verb and its arguments, less the key. It is logical, so it fits any version of Redis or Valkey.
A reader yields a record and the position after it, and can start again from any position that it has yielded.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from keywatch.servers.connection import Argument, Command, fields
from keywatch.servers.distrust import Paging
from keywatch.servers.errors import Refused
from remediation.steps import lua
from remediation.steps.halts import Failure
from remediation.steps.link import Node
from remediation.steps.run import Batch, Run

# Whole commands, each led by its length, with KEY in place of the key's name.
COMMANDS, KEY = b"COMMANDS", b"KEY"
FIELD_TTLS = b"FIELD-TTLS"
# How many arguments make one element.
STRIDES = {b"HSET": 2, b"SADD": 1, b"RPUSH": 1, b"ZADD": 2, b"APPEND": 1, FIELD_TTLS: 2}
STRING_CHUNK_BYTES = 256 * 1024

Chunks = Iterator[tuple[list[Command], int, Any]]


class Vanished(Exception):
    """An evicted key ends a scan just as a finished one does."""


@dataclass
class Source:
    run: Run
    node: Node
    name: bytes
    length: int
    batch: Batch

    def read(self, *command: Argument) -> Any:
        self.run.wait_turn(self.node)
        count = self.batch.count
        reply, kind = self.run.read(self.node, command, ["TYPE", self.name])
        self.batch.record(count, self.run.seconds)
        if kind == b"none":
            raise Vanished
        return reply


def commands_record(commands: Sequence[Command]) -> Command:
    if any(len(command) > 2 * lua.MOST_ARGUMENTS for command in commands):
        raise Failure("A stream entry has too many fields to be restored, so the stream cannot be backed up.")
    return [COMMANDS, *(argument for command in commands for argument in (len(command), *command))]


def _string(source: Source, start: int | None) -> Chunks:
    # An empty string still needs its one record.
    for offset in range(start or 0, max(source.length, 1), STRING_CHUNK_BYTES):
        chunk = source.read("GETRANGE", source.name, offset, offset + STRING_CHUNK_BYTES - 1)
        yield [[b"APPEND", chunk]], len(chunk), offset + STRING_CHUNK_BYTES


def _ranked(source: Source, start: int | None, command: str, *options: str) -> Iterator[tuple[list[bytes], int, int]]:
    offset = start or 0
    while offset < source.length:
        count = min(source.batch.count, source.length - offset)
        items = source.read(command, source.name, offset, offset + count - 1, *options)
        offset += count
        yield items, len(items) // (1 + len(options)), offset


def _list(source: Source, start: int | None) -> Chunks:
    for items, count, offset in _ranked(source, start, "LRANGE"):
        yield [[b"RPUSH", *items]], count, offset


def _zset(source: Source, start: int | None) -> Chunks:
    """Scores stay the server's own text."""
    for items, count, offset in _ranked(source, start, "ZRANGE", "WITHSCORES"):
        items[::2], items[1::2] = items[1::2], items[::2]
        yield [[b"ZADD", *items]], count, offset


def _scanned(source: Source, cursor: str | None, command: str) -> Iterator[tuple[list[bytes], str]]:
    paging = Paging(source.node.address, source.length)
    while cursor != "0":
        count = source.batch.count
        following, items = source.read(command, source.name, cursor or "0", "COUNT", count)
        paging.turn(max(count, len(items)), cursor, following.decode())
        cursor = following.decode()
        yield items, str(cursor)


def _set(source: Source, start: str | None) -> Chunks:
    for items, cursor in _scanned(source, start, "SSCAN"):
        yield [[b"SADD", *items]], len(items), cursor


def _hash(source: Source, start: str | None) -> Chunks:
    has_ttls = _may_have_field_ttls(source)
    for items, cursor in _scanned(source, start, "HSCAN"):
        records: list[Command] = [[b"HSET", *items]]
        if has_ttls and (names := items[::2]):
            (expiries,) = source.run.read(source.node, ["HPEXPIRETIME", source.name, "FIELDS", len(names), *names])
            # A field that has just expired answers -2, and must not come back without a TTL.
            timed = [(max(expiry, 1), name) for expiry, name in zip(expiries, names, strict=True) if expiry != -1]
            records.append([FIELD_TTLS, *(argument for pair in timed for argument in pair)])
        yield records, len(items) // 2, cursor


def _may_have_field_ttls(source: Source) -> bool:
    """Asking doubles the cost of a backup. INFO counts the hashes that have any, under one of two names."""
    counts = fields(source.node.reader.info("keyspace").get(f"db{source.node.link.db}", ""))
    if "0" in (counts.get("subexpiry"), counts.get("keys_with_volatile_items")):
        return False
    try:
        source.node.read(["HPEXPIRETIME", source.name, "FIELDS", 1, ""])
    except Refused as refusal:
        if refusal.is_unknown_command:
            return False
        raise
    return True


READERS: dict[str, Callable[[Source, Any], Chunks]] = {
    "string": _string,
    "list": _list,
    "zset": _zset,
    "set": _set,
    "hash": _hash,
}
