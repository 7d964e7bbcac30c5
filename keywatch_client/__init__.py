"""Counts and cools hot keys in applications that use redis-py.

keywatch = Keywatch("https://keywatch.example.com", token)
client = keywatch.attach(redis.Redis())
"""

from keywatch_client.attaching import Keywatch
from keywatch_client.reading import RateLimited
from keywatch_client.rules import Rule
from keywatch_client.sharding import ShardedHash, ShardedSet, ShardedSortedSet, ShardingError, shard_key
from keywatch_client.stock import AsyncStock, Outcome, Stock
from keywatch_client.warming import AsyncWarmValue, WarmValue

__all__ = [
    "AsyncStock",
    "AsyncWarmValue",
    "Keywatch",
    "Outcome",
    "RateLimited",
    "Rule",
    "ShardedHash",
    "ShardedSet",
    "ShardedSortedSet",
    "ShardingError",
    "Stock",
    "WarmValue",
    "shard_key",
]
