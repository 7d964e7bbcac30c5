"""Which key holds a field."""

import json
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, count
from typing import Literal, Self, TypeVar

from redis.crc import key_slot

FORMAT = 1
TEMPLATE = "{key}:{shard}"
CONTROL_PREFIX = b"keywatch:reshard:"

Routing = Literal["java", "crc32"]
Field = str | bytes | int | float
Name = TypeVar("Name", str, bytes)


def java_hash(field: bytes) -> int:
    """`String.hashCode()` of the UTF-8 text. Bytes that are not UTF-8 count as ISO-8859-1, one char each."""
    units: Iterable[int] = field
    if not field.isascii():
        try:
            # Python's UTF-16 is in the machine's byte order, after a mark.
            units = memoryview(field.decode().encode("utf-16")).cast("H")[1:]
        except UnicodeDecodeError:
            units = field
    code = 0
    for unit in units:
        code = (code * 31 + unit) & 0xFFFFFFFF
    return code - (code >> 31 << 32)


HASHES: dict[Routing, Callable[[bytes], int]] = {"java": java_hash, "crc32": zlib.crc32}


def shard_key(
    key: Name, field: Field, shards: int, routing: Routing = "java", template: str | bytes = TEMPLATE
) -> Name:
    """The name of the key that holds `field`. With one shard that is `key` itself."""
    if shards < 1 or routing not in HASHES or b"{shard}" not in _encoded(template):
        raise ValueError("Give at least one shard, the routing java or crc32, and a template that has {shard}.")
    layout = Layout(_encoded(key), shards, routing, _encoded(template))
    name = layout.name(layout.index(_encoded(field)))
    return name if isinstance(key, bytes) else name.decode()


@dataclass(frozen=True)
class Layout:
    """A key's shards. Generation 0 is the key as it was before any reshard."""

    key: bytes
    shards: int = 1
    routing: Routing = "java"
    template: bytes = TEMPLATE.encode()
    generation: int = 0

    def index(self, field: bytes) -> int:
        # Python's % takes the divisor's sign, as Math.floorMod does.
        return HASHES[self.routing](field) % self.shards if self.shards > 1 else 0

    def name(self, index: int) -> bytes:
        return (b"%d" % index).join(self.affixes) if self.shards > 1 else self.key

    @cached_property
    def affixes(self) -> tuple[bytes, bytes]:
        """What stands before a shard's number, and after it."""
        before, _, after = self.template.partition(b"{shard}")
        return before.replace(b"{key}", self.key), after.replace(b"{key}", self.key)

    @cached_property
    def names(self) -> list[bytes]:
        return [self.name(index) for index in range(self.shards)]

    def dump(self) -> str:
        key, template = self.key.decode("latin-1"), self.template.decode("latin-1")
        return json.dumps([FORMAT, key, self.shards, self.routing, template, self.generation])

    @classmethod
    def load(cls, text: str | bytes) -> Self:
        version, *parts = json.loads(text)
        if version != FORMAT:
            raise ValueError("This key was resharded by a newer Keywatch. Upgrade keywatch_client.")
        key, shards, routing, template, generation = parts
        return cls(key.encode("latin-1"), shards, routing, template.encode("latin-1"), generation)


@lru_cache(maxsize=16384)
def stem(name: bytes) -> bytes:
    """How the names of a key's control keys start. They are in its slot, whatever braces it has."""
    forms = chain([b"{%s}" % name, b"in:" + name], (b"at:{%d}:%s" % (number, name) for number in count()))
    slot = key_slot(name)
    return next(each for form in forms if key_slot(each := CONTROL_PREFIX + form + b":") == slot)


def _encoded(value: Field) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()
