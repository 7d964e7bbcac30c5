import hashlib
import hmac
import json
import logging
import socket
import threading
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from aiosmtpd.smtp import AuthResult
from hypothesis import given
from hypothesis import strategies as st

from keywatch import keynames
from keywatch.notifications import CHANNELS, posting
from keywatch.notifications.channel import Endpoint, Message, Undelivered, inert
from lab.certificates import write_certificates
from lab.listeners import Mailbox, Receiver, reply, tls_context
from lab.processes import free_port

SECRET = "0123456789abcdef0123456789abcdef"
NAMES = ["<!channel>", "@all", '<at user_id="all">x</at>', "[pay](https://x.example)", "{{DATE(0)}}", "*bold* & co"]
MESSAGE = Message("id-1", "findings", "high", "2 findings on <!here>", NAMES, "http://127.0.0.1/admin/?a=1&b=2")


@pytest.fixture
def receiver(start):
    return start(Receiver())


@pytest.fixture
def certificates(tmp_path):
    write_certificates(tmp_path)
    return tmp_path


@pytest.fixture
def mail_through(settings):
    def use(mailbox, scheme="smtp", login=""):
        settings.KEYWATCH_EMAIL_URL = f"{scheme}://{login}127.0.0.1:{mailbox.port}"
        settings.KEYWATCH_EMAIL_FROM = "Keywatch <keywatch@example.com>"
        return mailbox

    return use


def send(channel, address, secret=SECRET, message=MESSAGE):
    CHANNELS[channel].send(CHANNELS[channel].check(Endpoint(address, secret))[0], message)


def failure(*arguments):
    with pytest.raises(Undelivered) as raised:
        send(*arguments)
    return str(raised.value), raised.value.may_pass


def strings(value):
    if isinstance(value, dict | list):
        return [each for part in (value.values() if isinstance(value, dict) else value) for each in strings(part)]
    return [value] if isinstance(value, str) else []


@pytest.mark.parametrize("channel", ["slack", "teams", "dingtalk", "feishu", "pagerduty"])
def test_a_key_name_pings_nobody_and_stays_text(channel, receiver, caplog):
    caplog.set_level(logging.DEBUG)
    send(channel, f"{receiver.url}/hook/t0ken?x=1")
    (got,) = receiver.received
    text = "\n".join(each for each in strings(got.json) if "127.0.0.1/admin" not in each or channel == "dingtalk")
    assert got.path.startswith("/hook/t0ken?x=1")
    assert all(live not in text.replace(MESSAGE.link, "") for live in ("<", "@", "://", "](", "{{"))
    assert r"\x3c!channel" in text
    assert r"\x40all" in text
    assert "t0ken" not in caplog.text
    assert SECRET not in caplog.text


@given(st.binary() | st.text("<@:/{]()\\x3c").map(str.encode))
def test_a_name_made_inert_is_still_the_same_name(name):
    assert keynames.parse(inert(keynames.show(name))) == name


def test_slack_and_teams_get_names_only_where_no_markup_is_read(receiver):
    long = Message("1", "findings", "low", "t" * 400, ["&" * 400] * 16)
    send("slack", receiver.url, message=long)
    send("teams", receiver.url)
    slack, teams = (each.json for each in receiver.received)
    texts = [block["text"] for block in slack["blocks"]]
    assert {text["type"] for text in texts} == {"plain_text"}
    assert len(texts[0]["text"]) == 150
    assert max(len(text["text"]) for text in texts) <= 3000
    assert sum(text["text"].count("&amp;") for text in texts) == 6400
    card = teams["attachments"][0]["content"]
    assert {(block["type"], block["inlines"][0]["type"]) for block in card["body"]} == {("RichTextBlock", "TextRun")}
    assert card["actions"][0]["url"] == MESSAGE.link


@pytest.mark.parametrize(("secret", "key"), [(SECRET, SECRET.encode()), ("whsec_" + "QUJD" * 8, b"ABC" * 8)])
def test_a_webhook_is_signed_and_has_names_as_they_are(receiver, secret, key):
    send("webhook", receiver.url.replace("//", "//ann:p%40ss@"), secret)
    ((_, headers, body),) = receiver.received
    signed = b"id-1." + headers["webhook-timestamp"].encode() + b"." + body
    assert headers["webhook-signature"] == "v1," + b64encode(hmac.new(key, signed, hashlib.sha256).digest()).decode()
    manual = {}
    exec((Path(__file__).parents[3] / "docs/alerts.md").read_text().split("```python")[1].split("```")[0], manual)
    assert [manual["is_genuine"](key, headers, each) for each in (body, body + b" ")] == [True, False]
    assert (headers["webhook-id"], json.loads(body)["lines"], json.loads(body)["version"]) == ("id-1", NAMES, 1)
    assert b64decode(headers["Authorization"].split()[1]) == b"ann:p@ss"
    assert headers["Host"] == f"127.0.0.1:{receiver.port}"


def test_dingtalk_and_feishu_sign_each_in_its_own_way(receiver):
    send("dingtalk", f"{receiver.url}/robot/send?access_token=abc")
    send("feishu", receiver.url)
    query = {name: value for name, (value,) in parse_qs(urlsplit(receiver.received[0].path).query).items()}
    signed = f"{query['timestamp']}\n{SECRET}".encode()
    assert b64decode(query["sign"]) == hmac.new(SECRET.encode(), signed, hashlib.sha256).digest()
    assert (query["access_token"], len(query["timestamp"])) == ("abc", 13)
    body = receiver.received[1].json
    assert b64decode(body["sign"]) == hmac.new(f"{body['timestamp']}\n{SECRET}".encode(), b"", hashlib.sha256).digest()


def test_pagerduty_can_tell_a_repeat(receiver):
    send("pagerduty", receiver.url)
    event = receiver.received[0].json
    assert (event["routing_key"], event["dedup_key"], event["payload"]["severity"]) == (SECRET, "id-1", "error")


@pytest.mark.parametrize(
    ("channel", "answer", "expected"),
    [
        ("slack", reply(404, b"private words"), ("The server answered 404.", False)),
        ("slack", reply(429), ("The server answered 429.", True)),
        ("teams", reply(503, b"private words"), ("The server answered 503.", True)),
        ("dingtalk", reply(200, b'{"errcode": 310000}'), ("DingTalk refused it with code 310000.", False)),
        ("feishu", reply(200, b'{"code": 11232, "msg": "slow"}'), ("Feishu refused it with code 11232.", True)),
        ("feishu", reply(200, b"<html>"), ("The reply is not that of this service. Check the URL.", False)),
        ("webhook", lambda asked: asked.wfile.write(b"-ERR words\r\n"), ("The connection failed or broke off.", True)),
    ],
)
def test_a_refusal_is_one_sentence_with_nothing_of_the_reply(receiver, channel, answer, expected):
    receiver.answers.append(answer)
    assert failure(channel, receiver.url) == expected


def test_a_redirect_is_not_followed(receiver):
    receiver.answers.append(reply(307, Location=f"{receiver.url}/elsewhere"))
    assert failure("webhook", receiver.url) == ("The server answered 307, and Keywatch follows no redirects.", False)
    assert len(receiver.received) == 1


def test_a_server_that_drips_or_floods_cannot_hold_a_worker(receiver, monkeypatch):
    def endless(start, piece, pause):
        def answer(asked):
            asked.wfile.write(start)
            while True:
                asked.wfile.write(piece)
                time.sleep(pause)

        return answer

    receiver.answers.append(endless(b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 65536, 0))
    assert len(posting.post(receiver.url, b"{}")) == posting.MOST_REPLY_BYTES
    monkeypatch.setattr(posting, "MOST_SECONDS", 0.5)
    receiver.answers.append(endless(b"HTTP", b"x", 0.05))
    assert failure("webhook", receiver.url) == ("There was no answer within 0.5 s.", True)


def test_each_delivery_connects_only_to_what_the_validator_gave(receiver, monkeypatch):
    monkeypatch.setattr(posting, "resolve", lambda host: ["127.0.0.1"])
    posting.post(f"http://name.invalid:{receiver.port}/", b"{}")
    assert receiver.received[0].headers["Host"] == f"name.invalid:{receiver.port}"

    def refuse(host):
        raise ValueError("Refused.")

    monkeypatch.setattr(posting, "resolve", refuse)
    assert failure("webhook", receiver.url) == ("Refused.", False)
    assert len(receiver.received) == 1


def test_a_certificate_is_checked_also_through_a_proxy(start, receiver, certificates, monkeypatch, settings):
    secure = start(Receiver(tls_context(certificates)))
    assert failure("slack", secure.url)[0] == "The server's certificate is not trusted, or is for another name."
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.crt"))
    send("slack", secure.url)

    def copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    def tunnel(asked):
        with socket.create_connection(("127.0.0.1", secure.port)) as onward:
            asked.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=[onward, asked.connection], daemon=True).start()
            copy(asked.connection, onward)

    settings.KEYWATCH_ALERT_PROXY = receiver.url.replace("//", "//ann:pw@")
    receiver.answers += [tunnel, reply(407)]
    send("slack", secure.url)
    assert (len(secure.received), receiver.received[0].path) == (2, f"127.0.0.1:{secure.port}")
    assert receiver.received[0].headers["Proxy-Authorization"] == "Basic YW5uOnB3"
    assert failure("slack", secure.url)[0] == "The proxy answered 407."


def test_nobody_listening_may_pass():
    assert failure("slack", f"http://127.0.0.1:{free_port()}/") == ("The connection was refused.", True)


def test_mail_is_plain_text_and_a_title_adds_no_header(start, mail_through):
    mailbox = mail_through(start(Mailbox()))
    message = Message("id-1", "findings", "high", "Größe\r\nBcc: eve@example.com", [*NAMES, ".", "商品"])
    send("email", 'a@example.com; "Last, First" <b@example.com>\nc@example.com, a@example.com', message=message)
    (mail,) = mailbox.received
    assert mailbox.recipients == [["a@example.com", "b@example.com", "c@example.com"]]
    assert (mail["Subject"], mail["Bcc"]) == ("[Keywatch] Größe Bcc: eve@example.com", None)
    assert (mail.get_content_type(), mail["Message-ID"]) == ("text/plain", "<id-1@example.com>")
    assert mail.get_content().splitlines()[-8:] == message.lines
    mailbox.answers += ["451 private words", "554 private words"]
    assert failure("email", "a@example.com") == ("The mail server refused it with code 451.", True)
    assert failure("email", "a@example.com") == ("The mail server refused it with code 554.", False)


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_mail_logs_in_over_tls(start, mail_through, certificates, monkeypatch):
    def judge(server, session, envelope, mechanism, login):
        return AuthResult(success=tuple(login) == (b"ann@example.com", b"p/w"), handled=False)

    mailbox = start(Mailbox(tls_context=tls_context(certificates), authenticator=judge, auth_required=True))
    mail_through(mailbox, "smtp+tls", "ann%40example.com:wrong@")
    assert "certificate is not trusted" in failure("email", "a@example.com")[0]
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.crt"))
    assert failure("email", "a@example.com") == ("The mail server refused the login with code 535.", False)
    mail_through(mailbox, "smtp+tls", "ann%40example.com:p%2Fw@")
    send("email", "a@example.com")
    assert len(mailbox.received) == 1
