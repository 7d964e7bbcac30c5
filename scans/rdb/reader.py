"""An RDB file as batches of keys.

The compiled walk reads straight through the file, and calls back for more bytes when its window runs dry.
So memory does not depend on the size of the file or of any key in it.
"""

import ctypes
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scans.rdb import layout, native, records
from scans.rdb.checksum import crc64
from scans.rdb.machine import SLACK, Corrupt
from scans.rdb.source import CHUNK_BYTES, Chunk, Readable, Source, ahead
from scans.rdb.versions import BadFile, Header

# Each of these returns to Python, so a file of nothing else would be slow.
MOST_FIELDS_AND_DATABASES = 50_000
_PATIENCE_SECONDS = 0.2
_FIRST_WITH_CHECKSUM = 5
_NO_END = 2**62
# What `redis-cli --rdb -` cannot cut off its output.
_END_MARK = re.compile(rb"[0-9a-f]{40}")
_COMMANDS = re.compile(rb"\*\d+\r\n|#TS:")
_Refill = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


class Batch(NamedTuple):
    """Valid until the next is asked for."""

    db: int
    keys: NDArray[Any]
    name_buffer: NDArray[np.uint8]
    # Whether the file has had idle times or LFU counters so far, and streams.
    has_marks: bool = False
    has_streams: bool = False

    def names(self, keys: NDArray[Any]) -> list[bytes]:
        starts, text = keys["name"] - self.name_buffer.ctypes.data, self.name_buffer.data
        spans = zip(starts.tolist(), (starts + keys["name_length"]).tolist(), strict=True)
        return [bytes(text[start:end]) for start, end in spans]


def _buffer(size: int) -> NDArray[np.uint8]:
    """Pages that are never written to take no memory."""
    return np.empty(size + SLACK, np.uint8)


class Reader:
    """`header` is whole from the first batch on. `size` is the stored size, if it is known."""

    def __init__(self, stream: Readable, label: str, size: int | None = None) -> None:
        self.label, self.header, self.source = label, Header(), Source(stream)
        self.checksum = 0
        self._chunks = ahead(self.source.chunks())
        self._last_chunk = Chunk(b"", 0)
        self._failure: Exception | None = None
        self._is_closed = False
        # LZF can make data a little longer.
        self._window = _buffer(layout.MOST_PACKED_BYTES * 17 // 16 + CHUNK_BYTES)
        self._scratch = _buffer(layout.MOST_PACKED_BYTES)
        self._state = np.zeros(1, layout.CURSOR)
        self._file = file = self._state[0]
        file["at"] = file["end"] = file["origin"] = self._window.ctypes.data
        file["scratch"] = self._scratch.ctypes.data
        file["file_bytes"] = _NO_END if size is None or self.source.is_compressed else size

    def batches(self) -> Generator[Batch | None, None, None]:
        """Gives None now and then while inside a large key. Raises BadFile, at the latest after the last batch."""
        try:
            yield from ahead(self._walk(), _PATIENCE_SECONDS)
        finally:
            self._is_closed = True

    def _walk(self) -> Iterator[Batch]:
        try:
            with closing(self._chunks):
                self.header.read_magic(self._take(9))
                self._file["is_valkey"] = self.header.is_valkey_format
                yield from self._keys()
                self._check_end()
        except Corrupt as error:
            if self._failure and not isinstance(self._failure, Corrupt):
                raise self._failure from None
            offset = self._file["at"] - self._file["origin"]
            place = f"byte {offset:,}{' of its contents' * self.source.is_compressed}"
            raise BadFile(f"{self.label} cannot be read at {place}: {self._failure or error}.") from None
        except BadFile as error:
            raise BadFile(f"{self.label} {error}") from None

    def _keys(self) -> Iterator[Batch]:
        file, refill = self._file, _Refill(self._refill)
        file["refill"] = ctypes.cast(refill, ctypes.c_void_p).value
        name_bytes = layout.BATCH_NAME_BYTES + layout.MOST_NAME_BYTES
        # One is being used, one waits, and one is being filled.
        spares = cycle([(np.empty(layout.BATCH_KEYS, layout.KEY), _buffer(name_bytes)) for _ in range(3)])
        (keys, names), interruptions, reason = next(spares), 0, records.FULL
        self._choose_model()
        while reason != records.END:
            db, file["names"] = int(file["db"]), names.ctypes.data
            reason = native.call(records.walk, self._state.ctypes.data, keys.ctypes.data, len(keys))
            interruptions += reason != records.FULL
            if interruptions > MOST_FIELDS_AND_DATABASES:
                raise Corrupt(f"it has more than {MOST_FIELDS_AND_DATABASES:,} header fields and databases")
            if reason == records.FIELD:
                self.header.read_field(*Batch(db, keys, names).names(keys[:2]))
                self._choose_model()
            elif file["count"]:
                yield Batch(db, keys[: file["count"]], names, bool(file["has_marks"]), bool(file["has_streams"]))
                keys, names = next(spares)

    def _choose_model(self) -> None:
        for name, value in self.header.memory_model._asdict().items():
            self._file[name] = value

    def _refill(self, count: int) -> int:
        """0 once `count` bytes are in the window. No exception can pass through compiled code."""
        file, start = self._file, self._window.ctypes.data
        try:
            kept = int(file["end"] - file["at"])
            ctypes.memmove(start, int(file["at"]), kept)
            file["origin"] -= file["at"] - start
            file["at"], file["end"] = start, start + kept
            while kept < count and not self._is_closed and (chunk := next(self._chunks, None)):
                ctypes.memmove(start + kept, chunk.data, len(chunk.data))
                kept += len(chunk.data)
                file["end"], self._last_chunk = start + kept, chunk
        except Exception as error:
            self._failure = error
            return 1
        return int(kept < count)

    def _take(self, most: int) -> bytes:
        file = self._file
        if file["end"] - file["at"] < most and self._refill(most) and self._failure:
            raise Corrupt
        data = ctypes.string_at(int(file["at"]), min(most, int(file["end"] - file["at"])))
        file["at"] += len(data)
        return data

    def _check_end(self) -> None:
        if self.header.rdb_version >= _FIRST_WITH_CHECKSUM:
            # The window is filled only as far as needed, so the end marker is in the last chunk.
            data, crc = self._last_chunk
            expected = crc64(crc, data[: len(data) - int(self._file["end"] - self._file["at"])])
            stored = self._take(8)
            if len(stored) < 8:
                raise Corrupt("it ends inside its checksum, so it was cut short")
            self.checksum = int.from_bytes(stored, "little", signed=True)
            if self.checksum not in (0, expected):
                self._file["at"] -= 8
                raise Corrupt("its checksum is wrong, so it was damaged after it was written")
        rest = self._take(41)
        if rest and not (self.header.is_aof_base and _COMMANDS.match(rest)) and not _END_MARK.fullmatch(rest):
            self._file["at"] -= len(rest)
            raise Corrupt("more data follows the end of the snapshot")
