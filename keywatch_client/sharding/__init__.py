"""Hashes, sets and sorted sets that Keywatch can split into shards while the application uses them."""

from keywatch_client.sharding.hashes import ShardedHash
from keywatch_client.sharding.layout import shard_key
from keywatch_client.sharding.routing import ShardingError
from keywatch_client.sharding.sets import ShardedSet
from keywatch_client.sharding.sorted_sets import ShardedSortedSet

__all__ = ["ShardedHash", "ShardedSet", "ShardedSortedSet", "ShardingError", "shard_key"]
