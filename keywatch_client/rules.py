"""How a hot key is read, and the form in which Keywatch leaves that in Redis for applications to find."""

import json
import math
from dataclasses import dataclass

OWN_PREFIX = b"keywatch:"
# A hash in the application's own database, from a key's name to its rule.
RULES_KEY = b"keywatch:rules"
FORMAT = 1
POLL_SECONDS = 2.0
MOST_COPIES = 64


@dataclass(frozen=True)
class Rule:
    # Keep replies in this process.
    cache: bool = False
    # GET reads one of this many copies, each on another node of a cluster.
    copies: int = 0
    # Reads that this process may send to Redis. Beyond that it answers with the last reply, or else with `fallback`.
    per_second: float | None = None
    # For GET. Without one, `RateLimited` is raised.
    fallback: bytes | str | None = None
    # Read from a replica, unless `cache` or `copies` promise a bound that a replica cannot keep.
    replicas: bool = False
    # No reply from the cache or a copy is older than this, whoever writes the key.
    stale_seconds: float = 2.0

    def __post_init__(self) -> None:
        if not 0 < self.stale_seconds < math.inf:
            raise ValueError("stale_seconds must be above 0.")
        if not isinstance(self.copies, int) or not 0 <= self.copies <= MOST_COPIES:
            raise ValueError(f"copies must be a whole number from 0 to {MOST_COPIES}.")
        if self.per_second is not None and not 0 < self.per_second < math.inf:
            raise ValueError("per_second must be above 0.")


def encode(rule: Rule, until_ms: int, request: int) -> bytes:
    """`until_ms` is Unix time by the server's clock."""
    fallback = rule.fallback.decode() if isinstance(rule.fallback, bytes) else rule.fallback
    fields = {**vars(rule), "fallback": fallback}
    return json.dumps({"version": FORMAT, "request": request, "until_ms": until_ms, "rule": fields}).encode()


def decode(stored: bytes | str) -> tuple[Rule, float] | None:
    """The rule and its end. None for one that this release cannot follow."""
    try:
        data = json.loads(stored)
        return (Rule(**data["rule"]), float(data["until_ms"])) if data["version"] == FORMAT else None
    except (ValueError, TypeError, KeyError):
        return None
