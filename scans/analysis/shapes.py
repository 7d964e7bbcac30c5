"""From key names to their shapes: `user:1042:profile` has the shape `user:*:profile`.

`rough_shapes` sees every key, so it works on a whole batch at once in NumPy. It blanks numbers and IDs.
Few rough shapes differ, so the slower rules of `polish` run only on those not met before.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

# The start of a name says what kind of key it is.
LONGEST_NAME = 256
_STAR = ord("*")
KEEP, BLANK_DIGITS, BLANK_WORD = range(3)

# Each byte adds 1 to the counter of its kind, and one sum per word then holds all the counters.
_BITS = 9
_MASK = (1 << _BITS) - 1
DIGIT, _NOT_HEX, _UPPER, DIGIT_RUN = (1 << _BITS * place for place in range(4))
IS_WORD = bytes(byte >= 0x80 or chr(byte).isalnum() for byte in range(256))
_IS_DIGIT = bytes(byte in b"0123456789" for byte in range(256))
COUNTERS = np.array(
    [
        _IS_DIGIT[byte] * DIGIT
        + (IS_WORD[byte] and byte not in b"0123456789abcdefABCDEF") * _NOT_HEX
        + bytes([byte]).isupper() * _UPPER
        for byte in range(256)
    ],
    np.int64,
)

_UUID = rb"(?:\*|[a-f]{8})(?P<dash>[-_])(?:(?:\*|[a-f]{4})(?P=dash)){3}\*"
_TIME = rb"[T ]?\*(?::\*){1,2}(?:\.\*)?(?:Z|[+-]\*(?::\*)?)?"
_DATE = rb"\*(?P<mark>[-./_])\*(?P=mark)\*(?:\.\*)?(?:%b|T\*Z?)?" % _TIME
_COMPOUND_ID = re.compile(rb"%b|%b|\*T\*Z?|(?<=[:|=])-\*" % (_UUID, _DATE), re.I)
_DOMAIN = rb"@[a-z\d*.-]*\.(?:[a-z]{2}|com|org|net|edu|gov|info|biz)(?![a-z\d])|@[a-z\d*-]+(?:\.[a-z*]+)+"
_EMAIL = re.compile(rb"(?<![\w.+%%'*-])(?P<local>[\w.+%%'*-]+)(?:%b)" % _DOMAIN, re.I)
_WORD_BEFORE_EMAIL = re.compile(rb"[a-z]+[_.-]", re.I)
_BINARY = re.compile("[^:|/]*[\x00-\x1f\x7f\udc80-\udcff](?:.*[\x00-\x1f\x7f\udc80-\udcff])?[^:|/]*", re.S)
_JAVA_STRING = re.compile(rb"\A\xac\xed\x00\x05t[\x00\x01].", re.S)


def treatment(sums: Any, length: Any) -> Any:
    """What becomes of a word, from the sum of its COUNTERS. Takes arrays, or single numbers once it is compiled."""
    digits, not_hex = sums & _MASK, sums >> _BITS & _MASK
    upper, digit_runs = sums >> 2 * _BITS & _MASK, sums >> 3 * _BITS & _MASK
    is_hex = (not_hex == 0) & ((length >= 8) | (length >= 4) & (digits > 0))
    is_random = (length >= 8) & (digit_runs > 1) | (length >= 16) & (upper * 4 > length) & (upper < length)
    # `user123` loses its digits. One digit is part of a name, as in `v2` or `s3`.
    return (is_hex | is_random | (digits == length)) * BLANK_WORD | (digits > 1) * BLANK_DIGITS


def rough_shapes(names: Sequence[bytes]) -> list[bytes]:
    text = b"\n".join([b"", *names, b""])
    if text.count(b"\n") != len(names) + 1 or max(map(len, names), default=0) > LONGEST_NAME:
        text = b"\n".join([b"", *(_tamed(name) for name in names), b""])
    data = np.frombuffer(text, np.uint8)
    is_word, is_digit = (np.frombuffer(text.translate(table), bool) for table in (IS_WORD, _IS_DIGIT))
    # The text starts and ends between words, so runs alternate: between, word, between, ...
    edges = np.flatnonzero(is_word[1:] != is_word[:-1]) + 1
    if not len(edges):
        return text.split(b"\n")[1:-1]
    counters = COUNTERS.take(data)
    counters[np.flatnonzero(is_digit[1:] > is_digit[:-1]) + 1] += DIGIT_RUN
    treatments = np.zeros(len(edges) + 1, np.uint8)
    treatments[1::2] = treatment(np.add.reduceat(counters, edges[::2]), edges[1::2] - edges[::2])
    blank = treatments.repeat(np.diff(edges, prepend=0, append=len(data))) + is_digit >= BLANK_WORD
    kept = ~blank
    kept[1:] |= kept[:-1].copy()
    shaped: bytes = np.where(blank, np.uint8(_STAR), data)[kept].tobytes()
    return shaped.split(b"\n")[1:-1]


def polish(shape: bytes) -> bytes:
    """Make one `*` of each UUID, date, IP address, e-mail address and run of binary data."""
    if b"@" in shape:
        shape = _EMAIL.sub(_blank_email, shape)
    if shape.count(b"*") > 1 or b"-*" in shape:
        shape = _COMPOUND_ID.sub(b"*", shape)
    if not (shape.isascii() and shape.decode().isprintable()):
        # Spring's default serialiser puts a binary header before a readable name.
        shape, headers = _JAVA_STRING.subn(b"", shape)
        shape = b"*" * headers + _BINARY.sub("*", shape.decode(errors="surrogateescape")).encode()
    return shape


def _tamed(name: bytes) -> bytes:
    name = name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + b"*"
    return name.replace(b"\n", b"\0")


def _blank_email(match: re.Match[bytes]) -> bytes:
    """At the start of a name, `user_ann@example.com` more likely has a prefix than so long an address."""
    prefix = match.start() == 0 and _WORD_BEFORE_EMAIL.match(match["local"])
    is_prefix = prefix and (not prefix[0].endswith(b".") or match.string[match.end() :].startswith(b"."))
    return prefix[0] + b"*" if prefix and is_prefix else b"*"
