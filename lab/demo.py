"""`make demo`: a shop's Redis, and a Keywatch that has scanned it. All of it goes when you stop it."""

import logging
import secrets
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lab.flash_sale import flash_sale
from lab.keyspaces import load, shop
from lab.processes import free_port
from lab.servers import Server
from lab.site import Site

USUAL_PORT = 8000


@contextmanager
def shop_in(site: Site, redis: Server) -> Iterator[None]:
    """On entry the server has been scanned and watched, and two requests wait for an approver."""
    admin, dba = site.token("admin", "admin"), site.token("dba", "dba")
    fields = {"name": "shop", "url": redis.url, "allow_remediation": True, "schedule": "0 * * * *"}
    instance = site.api(admin, "instances", fields)["id"]
    scan = site.api(dba, "scans", {"instance": instance})["id"]
    site.wait_for_state(dba, f"scans/{scan}", "succeeded")
    reason = "The spring sale ended in April, and nothing reads its mailing list any more."
    request = {"instance": instance, "db": 0, "key": "campaign:spring-sale:recipients", "reason": reason}
    site.api(dba, "remediations", {**request, "action": "unlink"})
    with flash_sale(redis, site, instance, admin):
        yield


def main(port: int) -> None:
    print("Filling a Redis with a shop's keys…", flush=True)
    with Server(password=secrets.token_urlsafe(12)) as redis:
        load(redis, shop())
        print("Starting Keywatch, scanning, and starting a flash sale…", flush=True)
        with Site(port=port) as site:
            passwords = {role: site.password(role, role) for role in ("dba", "approver", "admin")}
            with shop_in(site, redis):
                print(f"\nKeywatch is at {site.url}/\n")
                for role, password in passwords.items():
                    print(f"  {role:<9} {password}")
                print("\nLog in as dba to see the big and hot keys, or as approver to decide on the waiting requests.")
                print(f"The shop's Redis is {redis.url}\nCtrl-C stops it all.", flush=True)
                site.process.wait()


def _usual_or_free_port() -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", USUAL_PORT)):
        return USUAL_PORT
    return free_port()


if __name__ == "__main__":
    # Ctrl-C reaches Redis first, and the shop would warn that it is gone.
    logging.getLogger("keywatch_client").setLevel(logging.ERROR)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        main(int(sys.argv[1]) if sys.argv[1:] else _usual_or_free_port())
