from keywatch import units
from keywatch.servers.measure import NO_TTL

_ELEMENT_NAMES = {"string": "byte", "hash": "field", "set": "member", "zset": "member", "list": "item"}


def length_in_words(type_name: str, length: int | None) -> str:
    if length is None:
        return ""
    if type_name == "stream":
        return units.count(length, "entry", "entries")
    return units.count(length, _ELEMENT_NAMES.get(type_name, "element"))


def ttl_in_words(ttl_ms: int | None) -> str:
    return "unknown" if ttl_ms is None else "none" if ttl_ms <= NO_TTL else units.duration(ttl_ms / 1000)
