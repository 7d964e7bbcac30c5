"""Move a collection from one layout of shards to another. docs/resharding.md has the protocol."""
