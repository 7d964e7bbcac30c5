import json
import os
import pty
import subprocess
import sys
from base64 import b64decode

from lab.keyspaces import load, small_keys
from lab.planted import PLANTED
from lab.processes import free_port
from lab.servers import Server
from lab.site import KEYWATCH
from tests.scans.live.scanning import fill


def keywatch(*arguments, **variables):
    return subprocess.run([*KEYWATCH, *arguments], capture_output=True, text=True, env={**os.environ, **variables})


def test_json_lists_every_big_key_worst_first_with_no_database(start, tmp_path):
    server = fill(start(Server(password="secret")))
    home = tmp_path / "home"
    run = keywatch("scan", f"redis://{server.address}", "--json", REDISCLI_AUTH="secret", KEYWATCH_HOME=str(home))
    report = json.loads(run.stdout)
    assert (run.returncode, report["complete"], report["keys_scanned"]) == (0, True, server.client.dbsize())
    assert {b64decode(key["key_base64"]): (key["type"], key["length"]) for key in report["big_keys"]} == PLANTED
    assert report["big_keys"][0]["key"] == "hides:hash"
    assert {"pattern": "user:*:profile", "keys": 600}.items() <= next(
        row for row in report["patterns"] if row["pattern"] == "user:*:profile"
    ).items()
    assert not home.exists()


def test_the_table_keeps_names_as_text(server):
    server.client.set("\x1b[2J[bold]:smile:", "v" * 2000)
    run = keywatch("scan", server.url, "--string-size", "1 kb", "--pace", "FULL")
    assert r"\x1b[2J[bold]:smile:" in run.stdout
    assert "\x1b" not in run.stdout


def test_a_terminal_gets_a_progress_bar(server):
    load(server, small_keys(60_000))
    screen, terminal = pty.openpty()
    variables = {**os.environ, "TERM": "xterm"}
    subprocess.run(
        [*KEYWATCH, "scan", server.url], stderr=terminal, stdout=subprocess.DEVNULL, env=variables, check=True
    )
    assert b" keys" in os.read(screen, 100_000)


def test_only_a_complete_scan_exits_0(start):
    server = start(Server("user narrow on >hunter2 ~a:* +@all"))
    server.client.set("b", 1)
    partial = keywatch("scan", f"redis://narrow:hunter2@{server.address}")
    assert (partial.returncode, "Incomplete: 1 key on" in partial.stdout) == (1, True)
    refused = keywatch("scan", f"redis://:hunter2@127.0.0.1:{free_port()}", "--json")
    assert (refused.returncode, json.loads(refused.stdout)["complete"]) == (2, False)
    assert "refused the connection" in refused.stderr
    assert "hunter2" not in refused.stdout + refused.stderr


def test_the_command_loads_neither_django_nor_celery():
    code = "import sys, scans.command; print({'django', 'celery', 'redis', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
