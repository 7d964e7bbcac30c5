"""Keywatch's queues look like big keys. Deleting them would stop the very remedy that did it."""

from contextlib import suppress

import redis
from django.conf import settings

from keywatch.refusals import Refusal
from keywatch.servers.connection import TIMEOUT_SECONDS, Connection
from keywatch.servers.errors import ServerError
from keywatch.servers.target import Address, Target
from keywatch.servers.topology import discover


def refuse_own_broker(target: Target) -> None:
    if is_own_broker(target):
        raise Refusal("This server is Keywatch's own broker, so it cannot be remediated.")


def is_own_broker(target: Target) -> bool:
    """Compared by process, so that another name for it, or one of its replicas, is recognised too."""
    if not settings.KEYWATCH_REDIS_URL:
        return False
    timeouts = {"socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": TIMEOUT_SECONDS}
    with redis.Redis.from_url(settings.KEYWATCH_REDIS_URL, **timeouts) as broker:
        where = broker.get_connection_kwargs()
        address = Address(where["path"]) if "path" in where else Address(where["host"], where.get("port", 6379))
        if address == target.address:
            return True
        with suppress(redis.RedisError, ServerError):
            primary = discover(target).shards[0].primary
            with Connection(target, primary) as connection:
                run_id = connection.info("server").get("run_id")
            return primary == address or (run_id is not None and run_id == broker.execute_command("INFO")["run_id"])
    return False
