"""Run the manual's examples as they stand, with servers on loopback in place of those that they name."""

import gzip
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard

import keywatch_client
from lab.keyspaces import collection, load, small_keys
from lab.postgres import postgres
from lab.processes import free_port
from lab.programs import redis_program
from lab.s3 import S3
from lab.servers import Server
from lab.site import Site
from tests.manual.pages import ROOT, blocks, pages_with

# A command that serves until it is stopped passes if it comes up, and is still running at the end of its block.
# `pip install` and `docker` have tests of their own, and `make` runs this one.
PRELUDE = """
set -euo pipefail
started=()
trap 'for pid in "${started[@]}"; do kill "$pid"; done; wait' EXIT
pip() { :; }; docker() { :; }; make() { :; }
up() { for _ in {1..300}; do curl -fs "http://127.0.0.1:$PORT/healthz$1" && return; sleep 0.3; done; return 1; }
keywatch() {
  case $1 in
    serve | web) "$KEYWATCH" "$@" --port "$PORT" & started+=($!); up '?live' ;;
    worker) "$KEYWATCH" "$@" & started+=($!); sleep 3 ;;
    beat) "$KEYWATCH" "$@" & started+=($!); up '' ;;
    *) "$KEYWATCH" "$@" ;;
  esac
}
"""
STILL_RUNNING = '\nfor pid in "${started[@]}"; do kill -0 "$pid"; done'


@pytest.fixture
def shop(server):
    load(server, [*small_keys(200), *collection("hash", "cart:4711", 6000)])
    return server


@pytest.fixture
def run(shop, tmp_path):
    """`run(block)` runs it in `tmp_path`."""
    programs = [Path(sys.executable).parent, Path(redis_program()).parent, "/usr/bin", "/bin"]
    base = {"PATH": ":".join(map(str, programs)), "HOME": str(tmp_path), "KEYWATCH": f"{programs[0]}/keywatch"}

    def run_block(block, replacements=None, **variables):
        for named, real in {"redis://localhost:6379": shop.url, **(replacements or {})}.items():
            block = block.replace(named, real)
        assert not re.search(r"(?<!=)\b(redis|postgres|https?)://(?!\S*127\.0\.0\.1)", block), "Not on loopback."
        environment = {**base, "PORT": str(free_port()), **variables}
        script = PRELUDE + block + STILL_RUNNING
        done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=environment, text=True, capture_output=True)
        assert done.returncode == 0, f"{block}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
        return done.stdout

    return run_block


def snapshot_of(server):
    server.client.save()
    return (server.folder / "dump.rdb").read_bytes()


def test_pages_that_use_one_keywatch(run, start, shop, tmp_path):
    site = start(Site())
    tokens = {"TOKEN": site.token("requester", "admin"), "APPROVER_TOKEN": site.token("approver", "approver")}
    logging = start(Server("appendonly yes"))
    dump, second, third = map(snapshot_of, (shop, logging, start(Server())))
    files = {"dump.rdb": dump, "shard-2.rdb.zst": zstandard.compress(second), "shard-3.rdb": third}
    for name, data in (files | dict.fromkeys(["dump.rdb.gz", "shard-1.rdb.gz"], gzip.compress(dump))).items():
        (tmp_path / name).write_bytes(data)
    places = {"http://127.0.0.1:8000": site.url, "redis-cli -h replica": f"redis-cli -p {shop.port}"}
    places["/var/lib/redis"] = str(logging.folder)
    first = ROOT / "docs/api.md"
    for page in [first, *(page for page in pages_with("sh") if page.name not in ("api.md", "deploying.md"))]:
        for block in blocks(page, "sh"):
            run(block, places, **tokens)
    assert site.api(tokens["TOKEN"], "remediations/1")["state"] == "undone"
    assert shop.client.hlen("cart:4711") == 6000
    assert "cart:4711" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "findings.json").exists()


def test_deploying(run, start, tmp_path):
    for number, block in enumerate(blocks(ROOT / "docs/deploying.md", "sh")):
        places = {}
        if "postgres://" in block:
            places["postgres://keywatch:PASSWORD@db.example.com/keywatch"] = start(postgres())
        if "s3://" in block:
            places["s3://backups/keywatch"] = shlex.quote(start(S3()).url("keywatch"))
            places |= {"redis://broker.example.com:6379": start(Server()).url, "0.0.0.0": "127.0.0.1"}
        run(
            f"mkdir in-{number}; cd in-{number}; keywatch prepare\n{block}",
            places,
            KEYWATCH_HOME=str(tmp_path / str(number)),
        )


@pytest.mark.parametrize("page", pages_with("python"), ids=lambda page: page.name)
def test_python_examples_run(page, server):
    def render_home():
        return b"<html>"

    nowhere = f"http://127.0.0.1:{free_port()}"
    names = {name: getattr(keywatch_client, name) for name in keywatch_client.__all__}
    names |= {"token": "kwr_x", "url": nowhere, "order_id": "7", "render_home": render_home}
    names |= {"CACHES": {"default": {}}, "redis": server.connect()}
    for block in blocks(page, "python"):
        block = block.replace("https://keywatch.example.com", nowhere)
        exec(block.replace("redis.Redis()", f"redis.Redis(port={server.port})"), names)
    for options in names["CACHES"]["default"].values():
        options["KEYWATCH"].close()
    EFFECTS[page.name](names)


def _client(names):
    names["keywatch"].close()
    assert names["outcome"] == keywatch_client.Outcome.TAKEN
    assert names["home"].get() == b"<html>"


def _resharding(names):
    assert names["views"].hget("sku:17") == b"1"


def _alerts(names):
    """tests/keywatch/notifications checks it on a real delivery."""
    assert not names["is_genuine"](b"k", {"webhook-timestamp": "1", "webhook-id": "2", "webhook-signature": "v1,"}, b"")


EFFECTS = {"client.md": _client, "resharding.md": _resharding, "alerts.md": _alerts}
