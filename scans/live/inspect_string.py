"""What a string is, and how well it would compress, from chunks that are dropped at once."""

import zlib
from contextlib import suppress

import zstandard

CHUNK_BYTES = 128 * 1024
# A longer string is judged by this many chunks, spread evenly.
MOST_CHUNKS = 128

_JAVA = b"\xac\xed\x00\x05"
_GZIP, _ZSTD = b"\x1f\x8b\x08", b"\x28\xb5\x2f\xfd"
JAVA_FORMAT = "Java serialisation"
_SIGNATURES = {
    _JAVA: JAVA_FORMAT,
    b"rO0AB": f"{JAVA_FORMAT} in Base64",
    _GZIP: "gzip",
    _ZSTD: "Zstandard",
    b"\x04\x22\x4d\x18": "LZ4",
    b"HYLL": "HyperLogLog",
    b"\x80\x04\x95": "Python pickle",
    b"\x80\x05\x95": "Python pickle",
    b'{"': "JSON",
    b'[{"': "JSON",
}


def chunk_starts(length: int) -> list[int]:
    if length <= CHUNK_BYTES * MOST_CHUNKS:
        return list(range(0, length, CHUNK_BYTES))
    return [(length - CHUNK_BYTES) * number // (MOST_CHUNKS - 1) for number in range(MOST_CHUNKS)]


def compressed_sizes(chunk: bytes) -> dict[str, int]:
    """At each library's default level."""
    return {"gzip": len(zlib.compress(chunk, wbits=31)), "zstd": len(zstandard.compress(chunk))}


def format_of(start: bytes) -> str:
    """By its first bytes, or "" if they say nothing."""
    with suppress(zlib.error):
        if start.startswith(_GZIP) and zlib.decompressobj(31).decompress(start, len(_JAVA)) == _JAVA:
            return f"{JAVA_FORMAT} in gzip"
    return next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), "")
