"""A value with a logical expiry. The key never expires, so there is no moment at which every caller misses."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from keywatch_client.background import logger
from keywatch_client.commands import as_bytes
from keywatch_client.ports import AsyncClient, Port, SyncClient, run_now

WAIT_SECONDS = 0.02
_NOW = "local time = redis.call('TIME') local now = time[1] * 1000 + math.floor(time[2] / 1000) "
# Whether the caller is to rebuild, and the value. The builder's name is checked so that a resent call agrees.
_READ = f"""{_NOW}
local value, fresh_until, building_until, builder =
  unpack(redis.call('HMGET', KEYS[1], 'value', 'fresh_until', 'building_until', 'builder'))
if builder == ARGV[1] then return {{1, value}} end
if value and now < tonumber(fresh_until) or now < tonumber(building_until or 0) then return {{0, value}} end
local taken = redis.pcall('HSET', KEYS[1], 'builder', ARGV[1], 'building_until', now + ARGV[2])
-- A server that is full refuses the write. The old value is better than an error.
if type(taken) == 'table' then return value and {{0, value}} or taken end
return {{1, value}}
"""
# A builder that ran over its time has been replaced, and must not overwrite a newer value.
_STORE = f"""{_NOW}
if ARGV[1] ~= '' and redis.call('HGET', KEYS[1], 'builder') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'version', 1, 'value', ARGV[2], 'fresh_until', now + ARGV[3])
return redis.call('HDEL', KEYS[1], 'builder', 'building_until')
"""
_STEP_DOWN = """
if redis.call('HGET', KEYS[1], 'builder') == ARGV[1] then redis.call('HDEL', KEYS[1], 'builder', 'building_until') end
"""


class AsyncWarmValue:
    def __init__(
        self,
        client: AsyncClient,
        name: bytes | str,
        build: Callable[[], Awaitable[bytes | str]],
        fresh_seconds: float,
        *,
        build_seconds: float = 10,
    ) -> None:
        """If `build` has not answered after `build_seconds`, another caller tries."""
        if not (fresh_seconds > 0 and build_seconds > 0):
            raise ValueError("fresh_seconds and build_seconds must be above 0.")
        self._port, self._keys, self._build = Port(client), [as_bytes(name)], build
        self._fresh_ms, self._build_ms = round(fresh_seconds * 1000), round(build_seconds * 1000)

    async def warm(self) -> None:
        """Build it now, before the traffic comes."""
        await self._store("", await self._port.result(self._build()))

    async def get(self) -> Any:
        """Past its time, one caller rebuilds while the others get the old value. They wait only if there is none."""
        builder = secrets.token_hex(8)
        while True:
            is_builder, old = await self._port.script(_READ, self._keys, builder, self._build_ms)
            if is_builder:
                return await self._rebuild(builder, old)
            if old is not None:
                return old
            await self._port.sleep(WAIT_SECONDS)

    async def _rebuild(self, builder: str, old: Any) -> Any:
        try:
            value = await self._port.result(self._build())
        except Exception:
            if old is None:
                await self._port.script(_STEP_DOWN, self._keys, builder)
                raise
            # The claim stays until it runs out, which spares a source that is failing.
            logger.exception("%r could not be rebuilt, so the old value is served.", self._keys[0])
            return old
        await self._store(builder, value)
        encoder = self._port.client.get_encoder()
        return encoder.decode(encoder.encode(value))

    async def _store(self, builder: str, value: bytes | str) -> None:
        await self._port.script(_STORE, self._keys, builder, value, self._fresh_ms)


class WarmValue:
    """`AsyncWarmValue` for a sync client."""

    def __init__(
        self,
        client: SyncClient,
        name: bytes | str,
        build: Callable[[], bytes | str],
        fresh_seconds: float,
        *,
        build_seconds: float = 10,
    ) -> None:
        self._value = AsyncWarmValue(client, name, build, fresh_seconds, build_seconds=build_seconds)  # type: ignore[arg-type]

    def warm(self) -> None:
        run_now(self._value.warm())

    def get(self) -> Any:
        return run_now(self._value.get())
