"""One way to use a sync or an asyncio client, so that the library's logic is written once, as coroutines.

With a sync client nothing that they await ever suspends, and `run_now` takes them to their end in one step.
"""

import asyncio
import inspect
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar, cast

import redis
import redis.asyncio
from redis.exceptions import RedisClusterException

T = TypeVar("T")
SyncClient = redis.Redis | redis.RedisCluster
AsyncClient = redis.asyncio.Redis | redis.asyncio.RedisCluster
# The second is no RedisError.
FAILURES = (redis.RedisError, RedisClusterException, OSError)


def run_now(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise TypeError("This is an asyncio client or function, so it needs the Async class.")


class Port:
    def __init__(self, client: Any) -> None:
        self.client = client
        self.is_async = isinstance(client, AsyncClient)
        self.is_cluster = isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster)
        self._execute = client.execute_command

    async def call(self, *command: Any, **options: Any) -> Any:
        if command[0] in ("GET", "HGETALL", "EXISTS"):
            # redis-py's own client-side cache refuses a read that does not name its keys.
            options.setdefault("keys", [command[1]])
        reply = self._execute(*command, **options)
        return await reply if self.is_async else reply

    async def script(self, source: str, keys: list[bytes], *arguments: Any) -> Any:
        """The source goes along each time, so no node can lack it after a failover."""
        return await self.call("EVAL", source, len(keys), *keys, *arguments)

    async def sleep(self, seconds: float) -> None:
        if self.is_async:
            await asyncio.sleep(seconds)
        else:
            time.sleep(seconds)

    async def wait(self, future: Future[T]) -> T:
        return await asyncio.wrap_future(future) if self.is_async else future.result()

    async def result(self, value: Any) -> Any:
        return await value if inspect.isawaitable(value) else value

    def node_of(self, name: bytes) -> str:
        """As the client's own map of slots has it."""
        return str(self.client.get_node_from_key(name).name) if self.is_cluster else ""

    def node_count(self) -> int:
        return len(self.client.get_primaries()) if self.is_cluster else 1
