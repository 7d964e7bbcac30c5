"""A hot counter split into buckets on several nodes. Each unit is in one bucket, and a bucket never goes below zero."""

import json
import secrets
from base64 import b64decode, b64encode
from enum import Enum
from typing import Any
from zlib import crc32

from keywatch_client.commands import as_bytes
from keywatch_client.ports import FAILURES, AsyncClient, Port, SyncClient, run_now
from keywatch_client.spreading import spread_names

FORMAT = 1
MOST_BUCKETS = 256
RECEIPT_SECONDS = 86_400

# redis-py resends after a timeout. The receipt makes the second delivery answer as the first did.
_TAKE = """
if redis.call('EXISTS', KEYS[2]) == 1 then return 1 end
local left = tonumber(redis.call('GET', KEYS[1]))
if not left then return -1 end
if left < 1 then return 0 end
redis.call('SET', KEYS[2], 1, 'EX', ARGV[1])
redis.call('DECR', KEYS[1])
return 1
"""
_GIVE_BACK = """
if redis.call('EXISTS', KEYS[1]) == 0 or redis.call('DEL', KEYS[2]) == 0 then return 0 end
redis.call('INCR', KEYS[1])
return 1
"""


class Outcome(Enum):
    TAKEN = "taken"
    # Every bucket answered that it is empty.
    SOLD_OUT = "sold out"
    # A bucket could not be reached or is missing, or its reply was lost. A unit may have been taken.
    UNKNOWN = "unknown"

    def __bool__(self) -> bool:
        return self is Outcome.TAKEN


class AsyncStock:
    """`name` holds the list of buckets, so they are found even after slots move. Use a new name for each sale."""

    def __init__(self, client: AsyncClient, name: bytes | str) -> None:
        self._port, self._name = Port(client), as_bytes(name)
        self._buckets: list[bytes] = []

    async def fill(self, units: int, buckets: int = 8) -> bool:
        """False if the name is in use. Nothing is ever filled twice: a bucket that went missing may have been sold."""
        if not (isinstance(units, int) and units >= 0 and 1 <= buckets <= MOST_BUCKETS):
            raise ValueError(f"Give a whole number of units from 0 up, and from 1 to {MOST_BUCKETS} buckets.")
        port = self._port
        if await port.call("EXISTS", self._name):
            return False
        # Buckets come first and under names of their own, so a fill that dies or loses a race leaves nothing on sale.
        kind = b"stock:" + secrets.token_hex(4).encode()
        names = spread_names(kind, self._name, buckets, port.node_count(), port.node_of)
        for number, name in enumerate(names):
            await port.call("SET", name, (units + number) // len(names))
        layout = json.dumps({"version": FORMAT, "buckets": [b64encode(name).decode() for name in names]})
        await port.call("SET", self._name, layout, "NX")
        if await self._find_buckets() == names:
            return True
        for name in names:
            await port.call("DEL", name)
        return False

    async def take(self, order: bytes | str) -> Outcome:
        """One unit. After UNKNOWN, ask again with the same `order`: it goes the same way, and finds its receipt."""
        outcome = Outcome.SOLD_OUT
        try:
            for keys in await self._route(order):
                answer = await self._port.script(_TAKE, keys, RECEIPT_SECONDS)
                if answer == 1:
                    return Outcome.TAKEN
                outcome = Outcome.UNKNOWN if answer < 0 else outcome
        except FAILURES:
            # Going on to the next bucket could take a second unit for this order.
            return Outcome.UNKNOWN
        return outcome

    async def give_back(self, order: bytes | str) -> bool:
        """Put an order's unit on sale again, within a day of taking it. False if it holds none."""
        return any([await self._port.script(_GIVE_BACK, keys) for keys in await self._route(order)])

    async def remaining(self) -> int | None:
        """None if a bucket did not say."""
        try:
            counts = [await self._port.call("GET", name) for name in await self._find_buckets()]
        except FAILURES:
            return None
        return None if None in counts else sum(map(int, counts))

    async def _route(self, order: bytes | str) -> list[list[bytes]]:
        if not (receipt := as_bytes(order)):
            raise ValueError("Give each order an ID of its own.")
        buckets = await self._find_buckets()
        first = crc32(receipt) % len(buckets)
        return [[name, name + b":order:" + receipt] for name in buckets[first:] + buckets[:first]]

    async def _find_buckets(self) -> list[bytes]:
        if not self._buckets:
            stored = await self._port.call("GET", self._name)
            try:
                layout: Any = json.loads(stored)
                if layout["version"] > FORMAT:
                    raise LookupError(f"A newer keywatch_client filled {self._name!r}. Upgrade this one.")
                self._buckets = [*map(b64decode, layout["buckets"])]
            except (TypeError, ValueError, KeyError):
                raise LookupError(
                    f"{self._name!r} holds no stock. Call fill() first, on a name that is free."
                ) from None
        return self._buckets


class Stock:
    """`AsyncStock` for a sync client."""

    def __init__(self, client: SyncClient, name: bytes | str) -> None:
        self._stock = AsyncStock(client, name)  # type: ignore[arg-type]

    def fill(self, units: int, buckets: int = 8) -> bool:
        return run_now(self._stock.fill(units, buckets))

    def take(self, order: bytes | str) -> Outcome:
        return run_now(self._stock.take(order))

    def give_back(self, order: bytes | str) -> bool:
        return run_now(self._stock.give_back(order))

    def remaining(self) -> int | None:
        return run_now(self._stock.remaining())
