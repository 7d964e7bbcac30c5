"""What every channel is given, and how it says that it failed."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

_LIVE = re.compile(r"[<@]|:(?=//)|\{(?=\{)|\](?=\()")


@dataclass(frozen=True)
class Message:
    """All of it is plain text, and untrusted but for the link."""

    # The same on every attempt, so that a receiver can drop a repeat.
    id: str
    topic: str
    # low, medium, high or critical.
    severity: str
    title: str
    lines: list[str]
    link: str = ""
    # For programs: what the lines were made from.
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Endpoint:
    address: str = field(repr=False)
    secret: str = field(default="", repr=False)


@dataclass(frozen=True)
class Channel:
    name: str
    label: str
    # Where the user gets the address, and the secret. No help for a secret means that it takes none.
    address_help: str
    secret_help: str
    # Returns the endpoint tidied and the part of it that may be shown, or raises ValueError. It sends nothing.
    check: Callable[[Endpoint], tuple[Endpoint, str]]
    # Raises Undelivered.
    send: Callable[[Endpoint, Message], None]


class Undelivered(Exception):
    """The sentence holds no secret, and nothing that the other side wrote."""

    def __init__(self, sentence: str, *, may_pass: bool = True, wait_seconds: float = 0) -> None:
        super().__init__(sentence)
        self.may_pass, self.wait_seconds = may_pass, wait_seconds


def inert(text: str) -> str:
    r"""For chat: what could start a mention, tag or link is written `\xHH`, which is still the same key's name."""
    return _LIVE.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
