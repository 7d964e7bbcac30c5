"""The validator alone: nothing here opens a socket, or asks a name server."""

import socket

import pytest

from keywatch.notifications.addresses import check_url, resolve
from keywatch.notifications.channel import Endpoint

REFUSED = "Keywatch does not send to link-local, multicast or cloud metadata addresses."


@pytest.fixture(autouse=True)
def names(monkeypatch):
    known, look_up = {}, socket.getaddrinfo

    def offline(host, port, **options):
        hosts = known.get(host, [host])
        return [entry for each in hosts for entry in look_up(each, port, flags=socket.AI_NUMERICHOST, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", offline)
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("The validator opened a socket."))
    return known


@pytest.mark.parametrize(
    "host",
    [
        "169.254.1.2",
        "0xa9.0xfe.1.2",
        "2851995906",
        "0251.0376.1.2",
        "169.254.258",
        "[fe80::1]",
        "[fe80::1%25eth0]",
        "[::ffff:169.254.1.2]",
        "[64:ff9b::a9fe:102]",
        "[2002:a9fe:102::]",
        "[fd00:ec2::254]",
        "100.100.100.200",
        "0.0.0.0",
        "224.0.0.1",
        "fine.example@169.254.1.2",
    ],
)
def test_a_link_local_address_is_refused_however_it_is_written(host):
    with pytest.raises(ValueError, match=REFUSED):
        check_url(Endpoint(f"http://{host}/hook"))


def test_a_name_is_refused_once_any_of_its_addresses_is_link_local(names):
    names["hooks.example"] = ["192.0.2.1"]
    assert check_url(Endpoint("https://hooks.example/a"))[1] == "https://hooks.example/…"
    assert resolve("hooks.example") == ["192.0.2.1"]
    names["hooks.example"].append("169.254.1.2")
    for judge in (lambda: resolve("hooks.example"), lambda: check_url(Endpoint("https://hooks.example/a"))):
        with pytest.raises(ValueError, match=REFUSED):
            judge()


@pytest.mark.parametrize(
    "url",
    [
        "",
        "hooks.example/a",
        "file:///tmp/a",
        "slack://a/b/c",
        "http://",
        "http://a:99999/",
        "http://a:0/",
        "http://[::1/",
        "http://a..b/",
        "http://a/b c",
        "http://a/\r\nX: y",
        "http://é.example/",
        "http://a/" + "x" * 2000,
    ],
)
def test_what_is_no_web_address_is_refused(url):
    with pytest.raises(ValueError, match="URL"):
        check_url(Endpoint(url))


def test_only_the_host_of_a_pasted_url_is_shown():
    endpoint, hint = check_url(Endpoint(" https://ann:pw@10.0.0.7:8443/T0/B0?sig=s\n", " key "))
    assert endpoint == Endpoint("https://ann:pw@10.0.0.7:8443/T0/B0?sig=s", "key")
    assert (hint, repr(endpoint)) == ("https://10.0.0.7:8443/…", "Endpoint()")
