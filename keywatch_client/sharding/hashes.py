from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from keywatch_client.sharding.collection import Collection, listed
from keywatch_client.sharding.layout import Field


class ShardedHash(Collection):
    """redis-py's hash methods, without their first argument. Several fields in one call are not one atomic step."""

    kind, _read_command, _scan_command = "hash", "HMGET", "HSCAN"

    def hget(self, key: Field) -> Any:
        return self._decode(self._read("HGET", key))

    def hexists(self, key: Field) -> bool:
        return bool(self._read("HEXISTS", key))

    def hstrlen(self, key: Field) -> int:
        return int(self._read("HSTRLEN", key))

    def hmget(self, keys: Field | Iterable[Field], *args: Field) -> list[Any]:
        return [self._decode(value) for value in self._values(listed(keys, args))]

    def hset(
        self,
        key: Field | None = None,
        value: Field | None = None,
        mapping: Mapping[Any, Field] | None = None,
        items: Sequence[Field] | None = None,
    ) -> int:
        if key is not None and not mapping and not items:
            return int(self._write("HSET", key, value))
        pairs = [*zip((items or ())[::2], (items or ())[1::2], strict=True), *[(key, value)] * (key is not None)]
        # Encoded first, so that a bad value is refused before any shard is written.
        values = {self._encode(name): self._encode(each) for name, each in [*pairs, *(mapping or {}).items()]}
        return self._write_all(values, lambda group: ["HSET", *(part for f in group for part in (f, values[f]))])

    def hsetnx(self, key: Field, value: Field) -> int:
        return int(self._write("HSETNX", key, value))

    def hdel(self, *keys: Field) -> int:
        return self._write_all(keys, lambda group: ("HDEL", *group))

    def hincrby(self, key: Field, amount: int = 1) -> int:
        return int(self._write("HINCRBY", key, amount))

    def hincrbyfloat(self, key: Field, amount: float = 1.0) -> float:
        return float(self._write("HINCRBYFLOAT", key, amount))

    def hlen(self) -> int:
        return self._count("all")

    def hgetall(self) -> dict[Any, Any]:
        return dict(self.hscan_iter())

    def hkeys(self) -> list[Any]:
        return list(self.hgetall())

    def hvals(self) -> list[Any]:
        return list(self.hgetall().values())

    def hscan(self, cursor: int = 0, match: str | bytes | None = None, count: int | None = None) -> tuple[int, Any]:
        cursor, items = self._scan(cursor, match, count)
        return cursor, {self._decode(field): self._decode(value) for field, value in items.items()}

    def hscan_iter(self, match: str | bytes | None = None, count: int | None = None) -> Iterator[tuple[Any, Any]]:
        return ((self._decode(field), self._decode(value)) for field, value in self._walk(match, count))

    def hexpire(self, seconds: int | timedelta, *fields: Field, **conditions: bool) -> list[int]:
        return self._expire("HEXPIRE", _whole(seconds, 1), fields, conditions)

    def hpexpire(self, milliseconds: int | timedelta, *fields: Field, **conditions: bool) -> list[int]:
        return self._expire("HPEXPIRE", _whole(milliseconds, 1000), fields, conditions)

    def hexpireat(self, unix_time_seconds: int | datetime, *fields: Field, **conditions: bool) -> list[int]:
        return self._expire("HEXPIREAT", _whole(unix_time_seconds, 1), fields, conditions)

    def hpexpireat(self, unix_time_milliseconds: int | datetime, *fields: Field, **conditions: bool) -> list[int]:
        return self._expire("HPEXPIREAT", _whole(unix_time_milliseconds, 1000), fields, conditions)

    def hpersist(self, *fields: Field) -> list[int]:
        return self._on_ttls(fields, "HPERSIST", writes=True)

    def httl(self, *fields: Field) -> list[int]:
        return self._on_ttls(fields, "HTTL")

    def hpttl(self, *fields: Field) -> list[int]:
        return self._on_ttls(fields, "HPTTL")

    def hexpiretime(self, *fields: Field) -> list[int]:
        return self._on_ttls(fields, "HEXPIRETIME")

    def hpexpiretime(self, *fields: Field) -> list[int]:
        return self._on_ttls(fields, "HPEXPIRETIME")

    def _expire(self, verb: str, when: int, fields: Iterable[Field], conditions: dict[str, bool]) -> list[int]:
        """`conditions` are redis-py's nx, xx, gt and lt."""
        return self._on_ttls(fields, verb, when, *(name for name, on in conditions.items() if on), writes=True)

    def _on_ttls(self, fields: Iterable[Field], *start: Any, writes: bool = False) -> list[int]:
        return self._per_field(fields, lambda group: (*start, "FIELDS", len(group), *group), writes=writes)


def _whole(when: int | timedelta | datetime, per_second: int) -> int:
    if isinstance(when, timedelta | datetime):
        return int((when.total_seconds() if isinstance(when, timedelta) else when.timestamp()) * per_second)
    return when
