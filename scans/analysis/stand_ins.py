"""A short cut for keys whose IDs are words, e-mail addresses or bytes.

Each such key has a rough shape of its own, and finding its pattern takes microseconds. So where many of them follow
one prefix, a whole batch has them replaced by one stand-in that has the same pattern.
"""

import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

MOST_PREFIXES = 24


class _Form(NamedTuple):
    expression: bytes
    stand_in: bytes


# These have the same pattern only where their place is folded.
_LETTERS = _Form(rb"[A-Za-z]+\*?", b"Standin")
_WORDS = _Form(rb"[A-Za-z][^\x00-\x1f\x7f-\xff:|/*@]*+\*?", b"Standin")
_IDEOGRAPHS = _Form(rb"(?:[\xe4-\xe9][\x80-\xbf]{2})+\*?", b"Standin")
# These always become `*`.
_EMAIL = _Form(rb"[\w.+*-]++@[a-z\d*-]++\.(?:com|org|net|[a-z]{2})", b"stand@in.com")
_BYTES = _Form(rb"(?!\xac\xed)[^\x00-\x1f:|/]*+[\x00-\x09\x0b-\x1f][^\n:|/]*+", b"\x01")


class StandIns:
    def __init__(self, pattern_of: Callable[[bytes], bytes]) -> None:
        self._pattern_of = pattern_of
        self._replacements: dict[re.Pattern[bytes], bytes] = {}

    def put_in(self, shapes: Sequence[bytes]) -> Sequence[bytes]:
        if not (self._replacements and shapes):
            return shapes
        text = b"\n".join([b"", *shapes, b""])
        for expression, replacement in self._replacements.items():
            text = expression.sub(replacement, text)
        return text.split(b"\n")[1:-1]

    def learn(self, prefix: bytes, segment: bytes, rest: bytes, kept: Collection[bytes] | None) -> None:
        """From one shape, in three parts. `kept` is None, or the segments that keep their names in a folded place."""
        is_strong = bool(re.search(rb"[:|/]", prefix + rest))
        # A backslash would make the replacement a template, which is slow. Weak separators depend on what follows.
        if len(self._replacements) >= MOST_PREFIXES or b"\\" in prefix or (rest and not is_strong):
            return
        forms = [_BYTES, *[_EMAIL] * (is_strong and bool(prefix))]
        if kept is not None:
            forms += [_WORDS if is_strong else _LETTERS, _IDEOGRAPHS]
        for form in forms:
            fits = segment != form.stand_in and re.fullmatch(form.expression, segment)
            if fits and self._pattern_of(prefix + form.stand_in + rest) == self._pattern_of(prefix + segment + rest):
                end = re.escape(rest[:1] or b"\n")
                others = b"(?!(?:%b)%b)" % (b"|".join(map(re.escape, sorted(kept))), end) if kept else b""
                expression = b"\n%b%b%b(?=%b)" % (re.escape(prefix), others, form.expression, end)
                self._replacements[re.compile(expression)] = b"\n" + prefix + form.stand_in
