"""A flash sale for the demo: a shop on keywatch_client, whose home page reads one key over and over."""

import json
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import redis

from keywatch_client import Keywatch
from lab.servers import Server
from lab.site import Site

KEY = "sale:flash:banner"
VIEWS_PER_SECOND = 2000
TURNS_PER_SECOND = 50
WATCH_SECONDS = 4


@contextmanager
def flash_sale(server: Server, site: Site, instance_id: int, admin_token: str) -> Iterator[None]:
    """On entry the key has been found, and a request to cool it waits for an approver."""
    offers = [{"product": 1001 + number, "price": 999 + number, "text": "Today only. " * 8} for number in range(100)]
    server.client.set(KEY, json.dumps(offers))
    token = site.api(admin_token, f"instances/{instance_id}/report-tokens", {"name": "storefront"})["token"]
    keywatch, stopped = Keywatch(site.url, token, report_seconds=2), threading.Event()
    shop = threading.Thread(target=_serve_visitors, args=[keywatch.attach(server.connect()), stopped], daemon=True)
    shop.start()
    try:
        watch = site.api(admin_token, "watches", {"instance": instance_id, "seconds": WATCH_SECONDS})
        site.wait_for_state(admin_token, f"watches/{watch['id']}", "succeeded")
        reason = "The flash sale's banner is read on every page view, and takes most of the server's traffic."
        request = {"instance": instance_id, "db": 0, "key": KEY, "action": "cache_locally", "reason": reason}
        site.api(admin_token, "remediations", request)
        yield
    finally:
        stopped.set()
        shop.join()
        keywatch.close()


def _serve_visitors(client: redis.Redis, stopped: threading.Event) -> None:
    next_turn = time.monotonic()
    while not stopped.wait(max(next_turn - time.monotonic(), 0)):
        next_turn = max(next_turn + 1 / TURNS_PER_SECOND, time.monotonic() - 1)
        # The visitor is free to restart or pause the demo's Redis.
        with suppress(redis.RedisError):
            for _ in range(VIEWS_PER_SECOND // TURNS_PER_SECOND):
                client.get(KEY)
            for _ in range(4):
                client.get(f"product:{14 + 20 * int(random.paretovariate(0.6) % 5000)}:stock")
