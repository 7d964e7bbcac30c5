"""A file's bytes in chunks: decompressed, summed, and read ahead by a thread."""

import gzip
import io
import queue
import threading
import zlib
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeVar

import zstandard

from scans.rdb.checksum import crc64
from scans.rdb.machine import Corrupt

T = TypeVar("T")
CHUNK_BYTES = 1024**2
# Real files shrink three to twenty times. One that grows more than this, past a first allowance, is a bomb.
MOST_GROWTH, ALLOWANCE = 200, 64 * 1024**2
_GZIP, _ZSTD = b"\x1f\x8b", b"\x28\xb5\x2f\xfd"
# pzstd starts with a frame that holds no data.
_ZSTD_SKIPPABLE = b"\x50\x2a\x4d\x18"


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


class Chunk(NamedTuple):
    data: bytes
    crc_before: int


class Source:
    def __init__(self, stream: Readable) -> None:
        self._stream, self._start = stream, io.BytesIO(b"".join(stream.read(1) for _ in _ZSTD))
        self.stored_bytes_read = 0
        stored: Any = self
        self._plain = stored
        start = self._start.getvalue()
        if start.startswith(_GZIP):
            self._plain = gzip.GzipFile(fileobj=stored, mode="rb")
        elif start in (_ZSTD, _ZSTD_SKIPPABLE):
            self._plain = zstandard.ZstdDecompressor().stream_reader(stored, read_across_frames=True)
        self.is_compressed = self._plain is not self

    def read(self, size: int, /) -> bytes:
        data = self._start.read(size) or self._stream.read(size)
        self.stored_bytes_read += len(data)
        return data

    def chunks(self) -> Iterator[Chunk]:
        crc = total = 0
        try:
            while data := self._plain.read(CHUNK_BYTES):
                total += len(data)
                if total > ALLOWANCE + MOST_GROWTH * self.stored_bytes_read:
                    raise Corrupt(
                        f"it decompresses to over {MOST_GROWTH} times its size, which is the limit; "
                        "if you trust it, decompress it first"
                    )
                yield Chunk(data, crc)
                crc = crc64(crc, data)
        except (EOFError, zlib.error, gzip.BadGzipFile, zstandard.ZstdError) as error:
            raise Corrupt(f"it cannot be decompressed ({error})") from None


def ahead(items: Iterator[T], patience: float | None = None) -> Generator[T | None, None, None]:
    """The items, made by a thread at most two ahead of their use. Gives None each time that `patience` runs out."""
    made: queue.Queue[Any] = queue.Queue(1)
    closed = threading.Event()

    def make() -> None:
        try:
            for item in items:
                made.put(item)
                if closed.is_set():
                    return
            made.put(StopIteration())
        except Exception as error:
            made.put(error)

    # A daemon, since nothing can interrupt a read from a stalled pipe.
    threading.Thread(target=make, daemon=True).start()
    try:
        while True:
            try:
                item = made.get(timeout=patience)
            except queue.Empty:
                item = None
            if isinstance(item, StopIteration):
                return
            if isinstance(item, Exception):
                raise item
            yield item
    finally:
        closed.set()
        with suppress(queue.Empty):
            made.get_nowait()
