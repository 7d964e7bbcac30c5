import csv
import io
import json
import re
from base64 import b64decode
from html.parser import HTMLParser

import pytest

from lab.keyspaces import load, small_keys
from scans import workflow
from tests.scans.test_command import keywatch
from tests.scans.triage.conftest import add_instance, see

NAMES = [
    b"=1+1",
    b"+1",
    b"-1",
    b"@SUM(1)",
    b"a;=1+1",
    b'a;"=1',
    "\uff1d1".encode(),
    "购物车".encode(),
    b"\xfb\xff",
    b'",\r\n',
]
HOSTILE = "</title></style></svg><script>alert(1)</script><img src=//example.invalid onerror=alert(1)>"


def body(response):
    return b"".join(response.streaming_content).decode()


def test_csv_opens_in_a_spreadsheet_and_holds_no_formula(cast, browse, call, shop):
    see(shop, *NAMES, b":" * 40_000, pattern="=cmd()")
    see(add_instance(team="elsewhere"), "theirs")
    text = body(call(cast.viewer, "findings.csv"))
    assert text == body(browse(cast.viewer).get("/admin/scans/finding/export.csv"))
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))
    assert text.startswith("\ufeffid,") and {b64decode(row["key_base64"]) for row in rows} == {*NAMES, b":" * 40_000}
    assert (
        re.fullmatch(r"[\d-]{10} [\d:]{8}", rows[0]["last_seen_at"]) and max(len(row["key"]) for row in rows) < 32_767
    )
    for separator in ",;":
        cells = [cell for line in csv.reader(io.StringIO(text, newline=""), delimiter=separator) for cell in line]
        assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@\uff1d"))]


@pytest.mark.parametrize("count", [0, 1, 1001])
def test_json_streams_what_the_list_gives(cast, call, shop, count):
    if count:
        see(shop, *(f"cart:{number}" for number in range(count)))
    streamed = json.loads(body(call(cast.viewer, "findings.json")))
    assert (streamed["count"], streamed["items"]) == (count, call(cast.viewer, "findings?limit=2000").json()["items"])


class Report(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)
        assert not self.tags & {"script", "img", "link", "iframe", "a"} and not self.attributes & {"src", "href"}
        assert "url(" not in text and "@import" not in text

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def planted(server):
    load(server, small_keys(300))
    server.client.set(HOSTILE, "v" * 20 * 1024**2)
    server.client.set("secret:acme", "v" * 20_000)
    return server


def test_a_scan_exports_as_one_file_from_page_and_api(cast, browse, call, register, planted, work):
    instance = register(planted)
    scan = workflow.start(cast.requester, instance, pace="full")
    assert call(cast.viewer, f"scans/{scan.pk}/report.html").status_code == 409
    work()
    url = f"{scan.get_absolute_url()}report.html"
    reply = browse(cast.viewer).get(url)
    assert "attachment" in reply.headers["Content-Disposition"] and browse(cast.outsider).get(url).status_code == 404
    assert reply.text == call(cast.viewer, f"scans/{scan.pk}/report.html").text
    report = Report(reply.text)
    assert "svg" in report.tags and all(each in report.text for each in (HOSTILE, "user:*:profile", "acme", "Medium"))
    type(instance).objects.update(mask_key_names=True)
    assert "acme" not in browse(cast.viewer).get(url).text + body(call(cast.viewer, "findings.json"))


def test_the_command_writes_the_report_and_gates_on_severity(planted, tmp_path, page):
    file, home = tmp_path / "report.html", tmp_path / "home"
    run = keywatch("scan", planted.url, "--html", file, "--fail-on", "MEDIUM", KEYWATCH_HOME=str(home))
    assert (run.returncode, run.stderr) == (3, "keywatch scan: 1 finding of medium severity or worse.\n")
    assert HOSTILE in Report(file.read_text()).text and not home.exists()
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    assert (requests, page.locator(".treemap rect").first.bounding_box()["width"] > 100) == ([file.as_uri()], True)

    planted.client.save()
    dump = planted.folder / "dump.rdb"
    assert keywatch("scan", dump, "--html", file, "--fail-on", "high").returncode == 0
    assert "dump.rdb" in Report(file.read_text()).text
    for bad in (dump, tmp_path, tmp_path / "missing" / "report.html"):
        assert keywatch("scan", dump, "--html", bad).returncode == 2
    assert dump.read_bytes().startswith(b"REDIS")


def test_an_incomplete_scan_says_so_in_its_report_and_its_exit_code(planted, tmp_path):
    planted.client.execute_command("ACL SETUSER few on >secret +@all ~user:*")
    file = tmp_path / "report.html"
    run = keywatch("scan", f"redis://few:secret@{planted.address}", "--html", file, "--fail-on", "low")
    assert (run.returncode, "Incomplete: " in file.read_text(), "secret@" in file.read_text()) == (1, True, False)
