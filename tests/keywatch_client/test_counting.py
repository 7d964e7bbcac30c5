import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

from keywatch_client import Keywatch, commands
from keywatch_client.counting import SLACK, TopCounter
from keywatch_client.reporting import CAPACITY, Tally
from lab.processes import free_port, wait_for


@given(st.lists(st.lists(st.integers(0, 3) | st.integers(0, 500), max_size=40), max_size=30))
def test_counts_are_never_too_high_and_never_far_too_low(batches):
    top, truth = TopCounter(4), Counter()
    for batch in batches:
        top.update(batch)
        truth.update(batch)
        assert len(top) <= SLACK * 4
    counts = top.counts()
    assert all(0 <= times - counts[item] <= truth.total() / 4 for item, times in truth.items())


def test_threads_lose_no_counts_and_a_late_hot_key_is_found_among_endless_others():
    tally = Tally()

    def work(thread):
        for number in range(30_000):
            tally.count("GET", "steady" if number % 2 else f"{thread}:{number}")
        for _ in range(500):
            tally.count("SET", b"late")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    keys = tally.take()[1]
    assert list(keys)[:2] == [b"steady", b"late"]
    assert keys[b"steady"]["GET"] == 60_000
    assert 2000 - 122_000 / CAPACITY <= keys[b"late"]["SET"] <= 2000
    assert tally.take()[1] == {}


def test_only_key_names_are_counted(keywatch, server):
    app = keywatch.attach(redis.Redis.from_url(server.url))
    app.mset({"a": "secret", 7: "secret"})
    app.eval("return 1", 1, "a", "secret")
    app.echo("secret"), app.publish("secret", "secret"), app.get("x" * 2000)
    app.pipeline().get(b"a").xread({"events": 0}).execute()
    assert keywatch.tally.take()[1] == {
        b"a": {"MSET": 1, "EVAL": 1, "GET": 1},
        b"7": {"MSET": 1},
        b"events": {"XREAD": 1},
    }


def test_the_table_of_commands_agrees_with_the_server(server):
    described = server.client.command()
    for name in commands.ONE_KEY:
        if facts := described.get(name.lower()):
            assert (facts["first_key_pos"], facts["last_key_pos"]) == (1, 1), name
            assert ("readonly" in facts["flags"]) == (name in commands.READS), name
    assert len(commands.ONE_KEY - set(map(str.upper, described))) <= 5


@pytest.mark.parametrize("hangs", [False, True])
def test_the_application_goes_on_when_keywatch_is_down_or_hangs(server, start, caplog, monkeypatch, hangs):
    monkeypatch.setattr("keywatch_client.reporting.TIMEOUT_SECONDS", 0.3)
    port = start(socket.create_server(("127.0.0.1", 0))).getsockname()[1] if hangs else free_port()
    keywatch = Keywatch(f"http://127.0.0.1:{port}", "kwr_secret", report_seconds=0.1)
    app = keywatch.attach(redis.Redis.from_url(server.url))
    wait_for(lambda: app.incr("hot") and "did not take a report" in caplog.text)
    keywatch.close()
    assert app.incr("hot") > 1
    assert "kwr_secret" not in caplog.text


def test_it_imports_neither_django_nor_celery_nor_keywatch():
    check = "import sys, keywatch_client; sys.exit(bool({'django', 'celery', 'keywatch'} & set(sys.modules)))"
    assert subprocess.call([sys.executable, "-c", check]) == 0
