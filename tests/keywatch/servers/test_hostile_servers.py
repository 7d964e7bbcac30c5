import time
import tracemalloc
from itertools import repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keywatch.servers.connection import Connection
from keywatch.servers.errors import HungUp, ServerError, Unreachable, Unsuitable
from keywatch.servers.replies import Replies, TooLarge
from keywatch.servers.topology import discover
from lab.impostor import Impostor, bulk
from remediation.steps.packing import pack

NOT_REDIS = "answers, but it is not Redis or Valkey."
CLUSTER = bulk(b"cluster_enabled:1\r\n")


@pytest.fixture
def impostor(server, start):
    return start(Impostor(server.address))


def endless(head, piece):
    return lambda command: (part for parts in ([head], repeat(piece)) for part in parts)


@pytest.mark.parametrize(
    ("lie", "words"),
    [
        (b"\x00\xffgarbage\r\n", NOT_REDIS),
        (endless(b"", b"*1\r\n" * 1000), NOT_REDIS),
        (b"%1\r\n*0\r\n:1\r\n", NOT_REDIS),
        (b"*2000000000\r\n", "more than 64 MiB or 2,000,000 lines"),
        (b"*2\r\n$1\r\naXX|2000000000\r\n", "more than 64 MiB"),
        (endless(b"", b"*999999\r\n"), "more than 64 MiB"),
        (endless(b"$4000000000\r\n", b"x" * 2**20), "more than 64 MiB"),
        (endless(b"*9999\r\n", b"*9999\r\n" + b":1\r\n" * 9999), "more than 64 MiB"),
    ],
    ids=[
        "garbage",
        "nested",
        "odd-map",
        "long-array",
        "hidden-array",
        "nested-long-arrays",
        "long-string",
        "many-lines",
    ],
)
def test_an_answer_past_the_limits_ends_the_connection_in_bounded_memory(impostor, lie, words):
    impostor.lies["DBSIZE"] = lie
    tracemalloc.start()
    try:
        with Connection(impostor.target) as connection, pytest.raises(Unsuitable, match=words):
            connection.call("DBSIZE")
        assert tracemalloc.get_traced_memory()[1] < 200 * 2**20
    finally:
        tracemalloc.stop()


def test_a_drip_a_silence_and_a_hang_up_are_told_apart(impostor):
    def drip(command):
        yield b"$1000000\r\n"
        while True:
            time.sleep(0.01)
            yield b"x"

    def hang_up(command):
        raise OSError

    for lie, kind, words in [
        (drip, Unreachable, "too slowly"),
        (b"$5", Unreachable, "within"),
        (hang_up, HungUp, "closed"),
    ]:
        impostor.lies["DBSIZE"] = lie
        with Connection(impostor.target) as connection, pytest.raises(ServerError, match=words) as caught:
            connection.timeout = 0.5
            connection.call("DBSIZE")
        assert type(caught.value) is kind


@given(st.lists(st.sampled_from([b"*", b"|", b"\r\n", b"3000000", b"a", b"$"]), max_size=12), st.data())
def test_a_value_that_looks_like_a_giant_array_is_read_whole_however_it_is_cut(parts, data):
    value = b"".join(parts) + b"\r\n*3000000\r\n"
    for stream, is_real in ((pack([value, value]), False), (bulk(value) + b"*3000000\r\n", True)):
        cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)), max_size=6)))
        replies = Replies()
        try:
            for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
                replies.feed(stream[start:end], 10**6)
        except TooLarge:
            assert is_real
        else:
            assert not is_real and replies.take(1) == [[value, value]]


def test_a_value_of_millions_of_lines_is_one_line(server):
    server.client.set("csv", b"a\r\n" * 3_000_000)
    with Connection(server.target) as connection:
        assert len(connection.call("GET", "csv")) == 9_000_000


@pytest.mark.parametrize(
    "greeting",
    [
        b"HTTP/1.1 400 SECRET\r\n\r\n",
        b"-ERR SECRET mail server\r\n",
        b"+OK SECRET\r\n",
        bulk(b"SECRET" * 1000),
        b"* OK SECRET\r\n",
    ],
    ids=["http", "pop3-error", "pop3", "long", "imap"],
)
def test_another_service_gets_no_password_and_its_reply_is_not_shown(impostor, cast, call, greeting, caplog):
    impostor.lies["PING"] = greeting
    answer = call(cast.admin, "instances", {"name": "other", "url": f"redis://:hunter2@{impostor.address}"})
    assert answer.json() == {"detail": f"{impostor.address} {NOT_REDIS}"}
    assert impostor.heard == [[b"PING"]] and "SECRET" not in caplog.text


def nodes(*lines):
    return bulk(b"".join(b"%040d %b - 0 0 1 connected %b\n" % (number, *line) for number, line in enumerate(lines)))


@pytest.mark.parametrize(
    ("lies", "words"),
    [
        ({"INFO": CLUSTER, "CLUSTER": nodes(*[(b"127.0.0.1:1@1 master", b"")] * 3001)}, "more than 3,000 nodes"),
        ({"INFO": CLUSTER, "CLUSTER": nodes(*[(b"127.0.0.1:1@1 master", b"0-16383")] * 2)}, "would not give"),
        ({"INFO": CLUSTER, "CLUSTER": nodes((b"127.0.0.1:1@1 master", b"0-16383 " * 10**5))}, "would not give"),
        ({"INFO": CLUSTER, "CLUSTER": b":7\r\n"}, "would not give"),
        ({"INFO": bulk(b"role:slave\r\nmaster_host:/no/such.sock\r\nmaster_port:0")}, "not a host and a port"),
        ({"INFO": bulk(b"".join(b"slave%d:ip=127.0.0.1,port=1\r\n" % n for n in range(65)))}, "64 replicas"),
        ({"INFO": b"*1\r\n:1\r\n"}, "would not give"),
    ],
    ids=["nodes", "overlap", "ranges", "shape", "socket", "replicas", "info"],
)
def test_an_absurd_topology_is_refused(impostor, lies, words):
    impostor.lies.update(lies)
    with pytest.raises(Unsuitable, match=words):
        discover(impostor.target)
