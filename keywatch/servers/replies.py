"""Turn a server's bytes into replies, within limits that no real server reaches.

hiredis refuses nesting deeper than 1,024, but it allocates an array as soon as it reads the length, and it has no
limit on the size of a reply.
"""

import re
from typing import Any

import hiredis

from keywatch.servers.errors import Refused

# A line can become an object of about 100 bytes.
MOST_LINES = 2_000_000
# Shorter arrays take 160 MB if nested as deep as they can be, and hiredis refuses longer ones.
_LONG_ARRAYS = {marker: re.compile(re.escape(marker) + rb"(\d{5,10})\r\n") for marker in (b"*", b"~", b">", b"|")}
_UNFINISHED_HEADER = re.compile(rb"[*~>|]\d{0,10}\r?\Z")
# Counting lines is not worth its time in an answer too small to matter.
_COUNTED_FROM_BYTES = 256 * 1024
# hiredis drops what it has consumed from its buffer only in pieces of this size.
_KEPT_BY_HIREDIS = 1024
_INCOMPLETE = object()


class TooLarge(Exception):
    pass


class Garbage(Exception):
    pass


class Replies:
    """An answer is the replies that one `take` returns."""

    def __init__(self) -> None:
        self._reader = hiredis.Reader(replyError=Refused, notEnoughData=_INCOMPLETE)
        self._ready: list[Any] = []
        self._held_back = b""
        self.answer_bytes = self._lines = self._announced = 0

    def __len__(self) -> int:
        return len(self._ready)

    def take(self, count: int) -> list[Any]:
        taken, self._ready = self._ready[:count], self._ready[count:]
        self.answer_bytes = self._lines = self._announced = 0
        return taken

    def feed(self, data: bytes, most_bytes: int) -> None:
        self.answer_bytes += len(data)
        if self.answer_bytes > most_bytes:
            raise TooLarge
        data, self._held_back = self._held_back + data, b""
        if not data.endswith(b"\n") and (unfinished := _UNFINISHED_HEADER.search(data, max(len(data) - 12, 0))):
            data, self._held_back = data[: unfinished.start()], unfinished[0]
        start = 0
        lookalikes = (found for marker, long in _LONG_ARRAYS.items() if marker in data for found in long.finditer(data))
        for found in sorted(lookalikes, key=re.Match.start):
            self._parse(data[start : found.start()])
            start = found.start()
            # Inside a string, whose bytes may be anything, hiredis is still holding that string's start.
            if not self._reader.has_data():
                self._announced += int(found[1])
                if self._announced > MOST_LINES:
                    raise TooLarge
        self._parse(data[start:])

    def _parse(self, data: bytes) -> None:
        if not data:
            return
        self._reader.feed(data)
        try:
            self._ready += iter(self._reader.gets, _INCOMPLETE)
        except (hiredis.ProtocolError, UnicodeError, MemoryError, TypeError):
            raise Garbage from None
        is_inside_a_string = self._reader.len() > len(data) + _KEPT_BY_HIREDIS
        if self.answer_bytes > _COUNTED_FROM_BYTES and not is_inside_a_string:
            self._lines += data.count(b"\r\n")
            if self._lines > MOST_LINES:
                raise TooLarge
