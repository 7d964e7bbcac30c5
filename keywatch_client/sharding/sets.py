from collections.abc import Iterable, Iterator
from typing import Any

from keywatch_client.sharding.collection import Collection, Items, listed
from keywatch_client.sharding.layout import Field


class ShardedSet(Collection):
    """redis-py's set methods, without their first argument. Several members in one call are not one atomic step."""

    kind, _read_command, _scan_command = "set", "SMISMEMBER", "SSCAN"

    def sadd(self, *values: Field) -> int:
        return self._write_all(values, lambda group: ("SADD", *group))

    def srem(self, *values: Field) -> int:
        return self._write_all(values, lambda group: ("SREM", *group))

    def sismember(self, value: Field) -> int:
        return int(self._read("SISMEMBER", value))

    def smismember(self, values: Field | Iterable[Field], *args: Field) -> list[int]:
        return self._values(listed(values, args))

    def scard(self) -> int:
        return self._count("all")

    def smembers(self) -> set[Any]:
        return set(self.sscan_iter())

    def sscan(self, cursor: int = 0, match: str | bytes | None = None, count: int | None = None) -> tuple[int, Any]:
        cursor, items = self._scan(cursor, match, count)
        return cursor, [self._decode(member) for member in items]

    def sscan_iter(self, match: str | bytes | None = None, count: int | None = None) -> Iterator[Any]:
        return (self._decode(member) for member, _ in self._walk(match, count))

    def _items(self, flat: list[bytes]) -> Items:
        return dict.fromkeys(flat, b"")

    def _present(self, fields: list[bytes], values: list[Any]) -> Items:
        return {member: b"" for member, is_there in zip(fields, values, strict=True) if is_there}
