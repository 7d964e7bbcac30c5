"""When a key is big."""

import re
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property

from keywatch.servers.measure import KeyState


@dataclass(frozen=True)
class Limits:
    string_bytes: int = 10 * 1024
    elements: int = 5000
    memory_bytes: int = 5 * 1024**2

    def exceeded_by(self, key: KeyState) -> list[str]:
        """Which of "string", "collection" and "memory" the key is over."""
        kind, limit = ("string", self.string_bytes) if key.type == "string" else ("collection", self.elements)
        checks = ((kind, key.length or 0, limit), ("memory", key.bytes, self.memory_bytes))
        return [name for name, value, most in checks if value > most]


@dataclass(frozen=True)
class Thresholds:
    limits: Limits = Limits()
    # Globs with limits of their own. The first that matches a key applies.
    rules: tuple[tuple[bytes, Limits], ...] = ()
    pattern_keys: int = 500_000

    def limits_for(self, name: bytes) -> Limits:
        if not self.rules:
            return self.limits
        return next((limits for glob, limits in self._compiled if glob.match(name)), self.limits)

    @cached_property
    def lowest(self) -> Limits:
        every = [self.limits, *(limits for _, limits in self.rules)]
        return Limits(
            min(limits.string_bytes for limits in every),
            min(limits.elements for limits in every),
            min(limits.memory_bytes for limits in every),
        )

    @cached_property
    def _compiled(self) -> list[tuple[re.Pattern[bytes], Limits]]:
        return [(compile_glob(glob), limits) for glob, limits in self.rules]


def compile_glob(glob: bytes) -> re.Pattern[bytes]:
    r"""A pattern as SCAN's MATCH reads it: `*`, `?`, `[a-c]`, `[^a]`, and `\` before a literal."""
    text = re.sub(r"\\(.)|\[\^|\[!", _for_fnmatch, glob.decode("latin-1"), flags=re.S)
    return re.compile(translate(text).encode("latin-1"))


def _for_fnmatch(match: re.Match[str]) -> str:
    if match[1] is None:
        return "[!" if match[0] == "[^" else "[\x00!"
    return f"[{match[1]}]" if match[1] in "*?[" else match[1]
