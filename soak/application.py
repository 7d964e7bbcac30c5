"""An application whose every write leaves a witness.

The witness is a number added to a set in the same slot, in the same transaction. Keywatch is never asked to touch
those sets. So if the witness is there, the write happened and Redis kept it, and whoever lost it was Keywatch. If an
acknowledged write's witness is gone, Redis's own failover dropped both.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import redis

from keywatch_client import ShardedHash
from soak.fleet import Shop, beside

WITNESSES = b"witness:"
# It is in values and in no name, so it must never be seen outside the servers and the encrypted backups.
SECRET = b"soak-private-value-"
_numbers = count(1)

_SEED = """
local key, kind, secret = KEYS[1], ARGV[1], ARGV[3]
for i = 1, tonumber(ARGV[2]) do
  local element = 'seed-' .. i
  if kind == 'hash' then redis.call('HSET', key, element, secret)
  elseif kind == 'list' then redis.call('RPUSH', key, secret .. element)
  elseif kind == 'set' then redis.call('SADD', key, element)
  elseif kind == 'zset' then redis.call('ZADD', key, i, element)
  else redis.call('XADD', key, i .. '-0', 'n', secret .. element) end
end
"""


@dataclass
class Write:
    adds: list[bytes]
    removes: list[bytes] = field(default_factory=list)
    # One for each round trip.
    witnesses: list[bytes] = field(default_factory=list)
    acknowledged: bool = False
    began_at: float = field(default_factory=time.monotonic)


class Reader:
    """What `keywatch_client` asks of a client. It sends only scripts, whose first key is their fourth word."""

    def __init__(self, shop: Shop) -> None:
        self._shop = shop

    def get_encoder(self) -> Any:
        return self._shop.primary(b"").get_encoder()

    def execute_command(self, *command: Any, **options: Any) -> Any:
        return self._shop.primary(command[3]).execute_command(*command, **options)


class Writer(Reader):
    """For one thread. It never sends a write twice."""

    def __init__(self, shop: Shop) -> None:
        super().__init__(shop)
        self.writes = list[Write]()
        self._sharded: dict[bytes, ShardedHash] = {}

    def seed(self, key: bytes, kind: str, length: int) -> Write:
        elements = [b"seed-%d" % number for number in range(1, length + 1)]
        return self._attempt(Write(elements), lambda: self._send(key, "EVAL", _SEED, 1, key, kind, length, SECRET))

    def add(self, key: bytes, kind: str) -> Write:
        number = next(_numbers)
        element = b"written-%d" % number
        command = {
            "hash": ("HSET", key, element, SECRET),
            "list": ("RPUSH", key, SECRET + element),
            "set": ("SADD", key, element),
            "zset": ("ZADD", key, 10**6 + number, element),
            "stream": ("XADD", key, "*", "n", SECRET + element),
        }[kind]
        return self._attempt(Write([element]), lambda: self._send(key, *command))

    def add_through_library(self, key: bytes) -> Write:
        element = b"written-%d" % next(_numbers)
        return self._attempt(Write([element]), lambda: self._library(key).hset(element, SECRET))

    def remove_through_library(self, key: bytes, element: bytes) -> Write:
        return self._attempt(Write([], [element]), lambda: self._library(key).hdel(element))

    def execute_command(self, *command: Any, **options: Any) -> Any:
        return self._send(command[3], *command)

    def _library(self, key: bytes) -> ShardedHash:
        return self._sharded.setdefault(key, ShardedHash(self, key))

    def _attempt(self, write: Write, send: Callable[[], object]) -> Write:
        self.writes.append(write)
        try:
            send()
            write.acknowledged = True
        except redis.RedisError:
            self._shop.refresh()
        return write

    def _send(self, key: bytes, *command: Any) -> Any:
        self.writes[-1].witnesses.append(witness := b"%d" % next(_numbers))
        transaction = self._shop.primary(key).pipeline()
        transaction.execute_command(*command).sadd(beside(key, WITNESSES), witness)
        if isinstance(reply := transaction.execute(raise_on_error=False)[0], Exception):
            # The command failed by itself, and its witness would speak for a write that was not made.
            self.writes[-1].witnesses.pop()
            raise reply
        return reply


def surviving_witnesses(shop: Shop) -> set[bytes]:
    return {witness for client, name in shop.keys(WITNESSES + b"*") for witness in client.sscan_iter(name, count=5000)}


def elements_of(client: Any, key: bytes) -> list[bytes]:
    """An element whose value was damaged comes back as one that nobody wrote."""
    kind = client.type(key).decode()
    if kind == "hash":
        return [name if value == SECRET else b"damaged-" + name for name, value in client.hgetall(key).items()]
    if kind in ("list", "stream"):
        values = client.lrange(key, 0, -1) if kind == "list" else [entry[b"n"] for _, entry in client.xrange(key)]
        return [value.removeprefix(SECRET) if value.startswith(SECRET) else b"damaged-" + value for value in values]
    return list(client.smembers(key) if kind == "set" else client.zrange(key, 0, -1))
