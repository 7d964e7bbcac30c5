"""Mask one name, or one sentence."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from django.conf import settings

from scans.masking.key_words import KEY_WORDS

# Not `*`: a masked pattern that is pasted into a request must match nothing, and not more than the real one.
HIDDEN = "•••"

_WORD = re.compile(r"[a-z]+(?:[-_'][a-z]+)*")
_PART = re.compile(r"[^:|/{}*]+")
_WEAK_SEPARATOR = re.compile(r"([._#=,; -])")
# Times, versions and slots, as Keywatch writes them.
_PHRASE = (
    r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) \d\d [A-Z][a-z]{2}|\d{4}-\d\d-\d\d) \d\d:\d\d(?::\d\d)? [A-Z]{3,4}"
    r"|(?:Redis|Valkey) \d{1,2}(?:\.\d{1,2}){1,2}|slots \d{1,5}-\d{1,5}"
)
_TOKEN = re.compile(rf"(?P<phrase>(?:{_PHRASE})[.,;:)]*(?!\S))|“[^”]*”|\S+")
_PUNCTUATED = re.compile(r"(--|[(\[\"'~]*)(.*?)([)\]\"'.,;:?!…~]*)", re.S)
_FIGURE = re.compile(r"\d{1,3}(?:,\d{3})*(?:\.\d{1,2})?(?:%|/s)?")
_NUMBERED = {"request", "scan", "finding", "watch", "inspection", "approval", "database"}


def name(text: str) -> str:
    """`user:1042:cart` becomes `user:•••:cart`. It takes a name or pattern as `keynames.show` writes it."""
    return text if text == "(other)" else _PART.sub(_part, text)


def sentence(text: str, names: Iterable[str] = (), harmless: Collection[str] = ()) -> str:
    """Give the `names` that it may quote, where they are known: a name like "the 12" reads as prose."""
    for known in sorted(filter(None, names), key=len, reverse=True):
        if known in text:
            text = re.sub(rf"(?<![\w,]){re.escape(known)}(?!\w|,\d)", lambda found: name(found[0]), text)
    previous = ""

    def token(found: re.Match[str]) -> str:
        nonlocal previous
        if found["phrase"] or found[0].strip("“”") in harmless:
            previous = "name"
            return found[0]
        if found[0].startswith("“") and found[0].endswith("”"):
            return f"“{name(found[0][1:-1])}”"
        before, core, after = _PUNCTUATED.fullmatch(found[0]).groups()  # type: ignore[union-attr]
        # Digits straight after a name or other digits may be more of the same name.
        is_figure = (_FIGURE.fullmatch(core) and (before or previous != HIDDEN)) or (
            core.isdecimal() and previous in _NUMBERED
        )
        is_kept = is_figure or core in harmless or core.lower() in vocabulary()
        previous = "" if after else core.lower() if is_kept and not is_figure else HIDDEN
        return before + (core if is_kept else name(core)) + after

    return _TOKEN.sub(token, text)


def _part(found: re.Match[str]) -> str:
    if "@" in found[0] or "\\" in found[0]:
        return HIDDEN
    pieces = _WEAK_SEPARATOR.split(found[0])
    kept = [at % 2 == 1 or not piece or _is_key_word(piece.lower()) for at, piece in enumerate(pieces)]
    if all(kept):
        return found[0]
    # From the first unknown word to the last, since even the separators of an address or a date tell something.
    first, last = kept.index(False), len(kept) - kept[::-1].index(False)
    return "".join([*pieces[:first], HIDDEN, *pieces[last:]])


def _is_key_word(word: str) -> bool:
    return word in KEY_WORDS or word in settings.KEYWATCH_MASK_KEEPS


@cache
def vocabulary() -> frozenset[str]:
    """Every word of Keywatch's own source, which is where its sentences and field names come from."""
    words = {"µs"}
    for package in ("keywatch", "keywatch_client", "scans", "remediation", "console"):
        spec = find_spec(package)
        assert spec and spec.origin
        for path in Path(spec.origin).parent.rglob("*.py"):
            words.update(_WORD.findall(path.read_text().lower()))
    return frozenset(words | {f"{word}s" for word in words})
