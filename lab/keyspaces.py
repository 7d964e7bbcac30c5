"""Fill servers with believable keys, quickly."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from keywatch.servers.connection import Command, Connection
from keywatch.servers.errors import Refused
from keywatch.servers.slots import slot_of
from keywatch.servers.topology import discover
from lab.servers import Group

_ADD: dict[str, tuple[str, Callable[[int], tuple[Any, ...]]]] = {
    "hash": ("HSET", lambda n: (f"field:{n}", f"value:{n}")),
    "set": ("SADD", lambda n: (f"member:{n}",)),
    "zset": ("ZADD", lambda n: (n * 7919 % 100_003, f"player:{n}")),
    "list": ("RPUSH", lambda n: (f"item:{n}",)),
}


def load(group: Group, commands: Iterable[Command], db: int = 0) -> None:
    """Each command's first argument is its key."""
    shards = discover(group.target).shards
    connections = [Connection(group.target, shard.primary, timeout=120) for shard in shards]
    owner = {slot: number for number, shard in enumerate(shards) for slot in shard.slots}
    remaining = iter(commands)
    while chunk := list(islice(remaining, 2000)):
        batches: list[list[Command]] = [[["SELECT", db]] for _ in shards]
        for command in chunk:
            key = command[1]
            batches[owner[slot_of(key if isinstance(key, bytes) else str(key).encode())] if owner else 0].append(
                command
            )
        for connection, batch in zip(connections, batches, strict=True):
            for reply in connection.pipeline(batch):
                if isinstance(reply, Refused):
                    raise reply
    for connection in connections:
        connection.close()


def collection(kind: str, name: str | bytes, length: int) -> Iterator[Command]:
    if kind == "stream":
        yield from (["XADD", name, "*", "order", n, "state", "paid"] for n in range(length))
        return
    verb, element = _ADD[kind]
    for start in range(0, length, 500):
        yield [verb, name, *(part for n in range(start, min(start + 500, length)) for part in element(n))]


def small_keys(count: int) -> Iterator[Command]:
    """A shop's everyday keys: five types, and IDs that are numbers, UUIDs, hashes and e-mail addresses."""
    for n in range(count):
        kind, digest = n % 20, hashlib.md5(b"%d" % n).hexdigest()
        if kind < 5:
            yield ["SET", f"session:{uuid.UUID(digest)}", digest * 4, "EX", 7200 + n % 86_400]
        elif kind < 9:
            yield ["HSET", f"user:{n}:profile", "name", digest[:10], "country", "DE", "visits", n % 97]
        elif kind < 12:
            yield ["SET", f"cache:page:{digest}", digest * (2 + n % 9), "EX", 7200 + n % 600_000]
        elif kind < 14:
            yield ["HSET", f"cart:{n}", *(part for item in range(1 + n % 6) for part in (f"sku:{n + item}", 1))]
        elif kind < 16:
            yield ["SET", f"product:{n}:stock", n % 500]
        elif kind == 16:
            yield ["RPUSH", f"user:{n}:recent", *range(n, n + 8)]
        elif kind == 17:
            yield ["SADD", f"product:{n}:tags", "new", "sale", f"brand:{n % 40}"]
        elif kind == 18:
            yield ["ZADD", f"views:2026-{1 + n % 12:02}-{1 + n % 28:02}:{n}", 3, "web", 5, "app"]
        else:
            yield ["SET", f"login:{digest[:6]}.{n}@example.com:attempts", 1, "EX", 7200 + n % 3600]


def shop(small_count: int = 120_000) -> Iterator[Command]:
    yield from small_keys(small_count)
    yield from collection("zset", "leaderboard:global", 600_000)
    yield from collection("hash", "product:views", 180_000)
    yield from collection("list", "queue:emails:failed", 60_000)
    yield from collection("set", "campaign:spring-sale:recipients", 90_000)
    yield ["EXPIRE", "campaign:spring-sale:recipients", 3 * 86_400]
    yield from collection("stream", "orders:events", 25_000)
    yield from collection("hash", "cart:4711", 8_000)
    for product, variants in ((1001, 52_000), (1002, 4_000), (1003, 900), (1004, 300)):
        items = [
            {"sku": f"{product}-{n}", "price": 1999 + n % 700, "text": "Soft cotton. " * 5} for n in range(variants)
        ]
        yield ["SET", f"product:{product}:json", json.dumps({"id": product, "variants": items})]
