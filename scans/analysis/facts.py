"""What a source tells the analysis about keys."""

import builtins
from dataclasses import dataclass

NO_TTL = -1


@dataclass(slots=True)
class KeyFacts:
    db: int
    name: builtins.bytes
    bytes: int
    type: str = ""
    # Bytes of a string, or elements of a collection. None where the type has no length that we know of.
    length: int | None = None
    encoding: str = ""
    # NO_TTL for a key that never expires, None where the server would not say.
    ttl_ms: int | None = None
    # True unless the server measured every element.
    estimated: bool = False
