"""Lists of byte strings as stored: RESP arrays, one after another, which hiredis packs and parses in C."""

from collections.abc import Iterator

import hiredis

from keywatch.servers.connection import Command

Record = list[bytes]


def pack(record: Command) -> bytes:
    return hiredis.pack_command(tuple(record)) if record else b"*0\r\n"  # type: ignore[arg-type]


def unpack(data: bytes) -> Iterator[Record]:
    reader = hiredis.Reader()
    reader.feed(data)
    return iter(reader.gets, False)
