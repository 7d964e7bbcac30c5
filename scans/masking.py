"""Hide the variable parts of key names in what leaves Keywatch, for the instances that ask for it.

A computed pattern cannot tell what varies: `tenant:acme:order:*` may cover a million keys, and a rare key is its own
pattern. Nor does a sentence mark where a name starts. So nothing here looks for secrets. It keeps the words that are
known to be harmless, and hides the rest: a name keeps `KEY_WORDS`, and a sentence keeps Keywatch's own vocabulary.
"""

import json
import re
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_plus

from django.conf import settings
from django.contrib.auth.models import User
from django.http import HttpRequest
from ninja.renderers import JSONRenderer

from keywatch.access.permissions import visible
from scans.key_words import KEY_WORDS
from scans.models import Instance

# Not `*`: a masked pattern that is pasted into a request must match nothing, and not more than the real one.
HIDDEN = "•••"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NAME_FIELDS = _words(
    "key keys pattern patterns match label element tag prefix suffix template tombstone leftover first_name last_name"
)
# These never hold a key's name. In an instance's data, every field that is not listed is taken to.
_PLAIN_FIELDS = _words(
    "instance_name team environment node nodes address host callers type encoding version token plan_digest "
    "schedule quiet_hours time_zone who user author assignee requested_by approved_by granted_by triaged_by "
    "state kind severity triage action outcome shard server file files network_zone"
)
# Where data does not say which instance it is about, these are masked if any instance might be meant.
_SENTENCE_FIELDS = _words("summary detail details reason reasons status text body title headline sentence")
_EXEMPT = "reply_holds_no_key_names"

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
_QUERY_VALUE = re.compile(r"(?<=[?&])(\w+)=([^&]*)")
_FIGURE = re.compile(r"\d{1,3}(?:,\d{3})*(?:\.\d{1,2})?(?:%|/s)?")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d[\d:.+Z-]*")
_NUMBERED = _words("request scan finding watch inspection approval database")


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
        is_kept = is_figure or core in harmless or core.lower() in _vocabulary()
        previous = "" if after else core.lower() if is_kept and not is_figure else HIDDEN
        return before + (core if is_kept else name(core)) + after

    return _TOKEN.sub(token, text)


class Masker:
    """Masks data for one reply, export or batch of messages. It makes one query, when first needed."""

    def __init__(self, user: User | None = None) -> None:
        self._user = user

    @cached_property
    def masked(self) -> dict[int, frozenset[str]]:
        """For each instance that masks, the words of its name, environment and addresses."""
        rows = Instance.objects.filter(mask_key_names=True).order_by()
        rows = visible(self._user, rows) if self._user else rows
        facts = rows.values_list("pk", "name", "environment__name", "host", "port", "survey__peers")
        return {
            pk: frozenset(
                [*title.split(), environment, host, *(f"{at[0]}:{at[1]}" for at in [(host, port), *(peers or [])])]
            )
            for pk, title, environment, host, port, peers in facts
        }

    def name(self, instance_id: int, text: str) -> str:
        return name(text) if instance_id in self.masked else text

    def sentence(self, instance_id: int, text: str, names: Iterable[str] = ()) -> str:
        return sentence(text, names, self.masked[instance_id]) if instance_id in self.masked else text

    def strictest(self, instance_ids: Iterable[int | None]) -> int | None:
        """Of several instances, one that masks decides."""
        return max(filter(None, instance_ids), key=self.masked.__contains__, default=None)

    def data(self, value: Any, instance_id: int | None = None) -> Any:
        """A masked copy of dicts and lists. A dict's own `instance` says whose it is, with all that it holds."""
        return self._walk(value, "", instance_id, (), False) if self.masked else value

    def _walk(self, value: Any, field: str, owner: int | None, names: tuple[str, ...], in_prose: bool) -> Any:
        if isinstance(value, dict):
            return self._dict(value, owner, names, in_prose)
        if isinstance(value, list | tuple):
            return [self._walk(each, field, owner, names, in_prose) for each in value]
        if not isinstance(value, str) or field in _PLAIN_FIELDS or (owner is not None and owner not in self.masked):
            return value
        if field.endswith(("base64", "_hex")):
            return None
        if field == "url":
            return _QUERY_VALUE.sub(_in_query, value)
        if field in _NAME_FIELDS:
            return name(value)
        if (owner is None and not in_prose) or _MOMENT.fullmatch(value):
            return value
        return sentence(value, names, self.masked[owner] if owner else ())

    def _dict(self, value: dict[Any, Any], owner: int | None, names: tuple[str, ...], in_prose: bool) -> Any:
        owner = self._owner(value) or owner
        is_server = value.get("kind") == "server"
        if not is_server:
            names += tuple(value[field] for field in ("key", "pattern") if isinstance(value.get(field), str))
        masked: dict[Any, Any] = {}
        for field, each in value.items():
            # A server finding has a headline in place of a name.
            role = "headline" if is_server and field in ("key", "label") else str(field)
            title = self._title(field, owner)
            while title in masked:
                title += " "
            masked[title] = self._walk(each, role, owner, names, in_prose or role in _SENTENCE_FIELDS)
        return masked

    def _owner(self, value: dict[Any, Any]) -> int | None:
        several = value.get("instances")
        named = [value.get("instance"), value.get("instance_id"), *(several if isinstance(several, list) else [])]
        return self.strictest(each for each in named if isinstance(each, int))

    def _title(self, field: Any, owner: int | None) -> Any:
        """A dict may be keyed by names."""
        if owner not in self.masked or not isinstance(field, str):
            return field
        if field in _vocabulary() or _vocabulary().issuperset(field.removesuffix("_base64").split("_")):
            return field
        return sentence(field, (), self.masked[owner])


class Renderer(JSONRenderer):
    """Every JSON reply of the API passes through here, refusals too, so a new call cannot forget to mask."""

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> Any:
        text = super().render(request, data, response_status=response_status)
        user = getattr(request, "auth", None)
        # A 422 is about nothing but what the caller sent.
        is_exempt = response_status == 422 or (response_status < 400 and hasattr(request, _EXEMPT))
        if is_exempt or not isinstance(user, User) or not (masker := Masker(user)).masked:
            return text
        owner = masker.strictest(map(_instance_of, getattr(request, "found_rows", [])))
        return json.dumps(masker.data(json.loads(text), owner))


def holds_no_names(request: HttpRequest) -> None:
    """For a reply that is made of Keywatch's own text, which masking would only garble."""
    setattr(request, _EXEMPT, True)


def _instance_of(row: Any) -> int | None:
    if isinstance(row, Instance):
        return row.pk
    *way, _ = getattr(row, "team_path", "").split("__")
    for step in way[:-1]:
        row = getattr(row, step)
    return getattr(row, "instance_id", None)


def _in_query(found: re.Match[str]) -> str:
    field, value = found.groups()
    is_plain = field not in {*_NAME_FIELDS, "q"} and (value.isdecimal() or value in _vocabulary())
    return found[0] if is_plain else f"{field}={quote(name(unquote_plus(value)))}"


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
def _vocabulary() -> frozenset[str]:
    """Every word of Keywatch's own source, which is where its sentences and field names come from."""
    words = {"µs"}
    for package in ("keywatch", "keywatch_client", "scans", "remediation", "console"):
        spec = find_spec(package)
        assert spec and spec.origin
        for path in Path(spec.origin).parent.rglob("*.py"):
            words.update(_WORD.findall(path.read_text().lower()))
    return frozenset(words | {f"{word}s" for word in words})
