"""What a key costs the server, which is what its severity follows. All of these are estimates."""

from enum import IntEnum

READ_SECONDS_PER_ELEMENT = 1e-6
FREE_SECONDS_PER_ELEMENT = 0.5e-6
COPY_BYTES_PER_SECOND = 1e9
GIGABIT_BYTES_PER_SECOND = 125e6


class Severity(IntEnum):
    LOW = 1
    MEDIUM = 2
    HIGH = 3
    CRITICAL = 4


def elements(type_name: str, length: int | None) -> int:
    return 1 if type_name == "string" else length or 1


def read_seconds(type_name: str, length: int | None, byte_count: int) -> float:
    """How long every other client waits while the key is read whole."""
    return elements(type_name, length) * READ_SECONDS_PER_ELEMENT + byte_count / COPY_BYTES_PER_SECOND


def delete_seconds(type_name: str, length: int | None) -> float:
    """How long DEL blocks, or an expiry where lazy freeing is off."""
    return elements(type_name, length) * FREE_SECONDS_PER_ELEMENT


def key_severity(type_name: str, length: int | None, byte_count: int) -> Severity:
    seconds = read_seconds(type_name, length, byte_count)
    return Severity(1 + sum(seconds >= limit for limit in (0.01, 0.05, 0.25)))


def pattern_severity(byte_count: int, no_ttl_share: float | None) -> Severity:
    """Small keys block nobody. They cost memory, and for good if they never expire."""
    lasting = byte_count * (1 if no_ttl_share is None else no_ttl_share)
    return Severity(1 + sum(lasting >= limit for limit in (32 * 1024**2, 1024**3)))
