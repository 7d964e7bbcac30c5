"""Key names are bytes. This is their one text form, which is safe to print and reads back exactly."""

import hashlib
import re

_ESCAPE = re.compile(rb'\\(\\|"|x[0-9a-fA-F]{2})')
_OUTER_SPACE = re.compile(r"\A | \Z")
EMPTY = '""'


def show(key: bytes, limit: int | None = None) -> str:
    r"""Printable UTF-8 stays as it is; other bytes become `\xHH`. A name over `limit` bytes is cut."""
    if limit is not None and len(key) > limit:
        return f"{show(key[:limit])}… ({len(key):,} bytes)"
    text = key.decode(errors="surrogateescape").replace("\\", "\\\\")
    if text in ("", EMPTY):
        return EMPTY if not text else r"\"\""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else _hex(char) for char in text)
    # Forms strip outer spaces and pages hide them, which would make this another key's name.
    return _OUTER_SPACE.sub(r"\\x20", text) if " " in text else text


def parse(text: str) -> bytes:
    """The inverse of `show`."""
    if text == EMPTY:
        return b""
    return _ESCAPE.sub(_unescape, text.encode(errors="surrogateescape"))


def digest(key: bytes) -> str:
    """Stands for a name in database indexes, which cannot hold long ones."""
    return hashlib.sha256(key).hexdigest()


def _hex(char: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in char.encode(errors="surrogateescape"))


def _unescape(match: re.Match[bytes]) -> bytes:
    return match[1] if len(match[1]) == 1 else bytes([int(match[1][1:], 16)])
