import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from lab.keyspaces import load, small_keys
from scans import workflow
from scans.models import Finding, FindingGroup, Instance
from tests.scans.live.scanning import fill

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def scanned(cast, register, server, work):
    fill(server, 500)
    server.client.set(HOSTILE, "v" * 7 * 1024**2)
    scan = workflow.start(cast.requester, register(server, "hidden-name", pattern_keys=100), pace="full")
    work()
    return scan


def test_every_page_shows_names_as_text_and_only_to_the_team(cast, browse, scanned):
    instance, viewer, outsider = scanned.instance, browse(cast.viewer), browse(cast.outsider)
    own = [row.get_absolute_url() for row in (instance, scanned, *Finding.objects.all(), *FindingGroup.objects.all())]
    own += [f"{instance.get_absolute_url()}connection/"]
    lists = ["/admin/", *(f"/admin/scans/{name}/" for name in ("instance", "scan", "finding", "findinggroup"))]
    for url in own + lists + ["/admin/keywatch/auditevent/"]:
        page, other = viewer.get(url), outsider.get(url)
        assert (page.status_code, other.status_code) == (200, 404 if url in own else 200), url
        assert HOSTILE not in page.text
        assert "hidden-name" in page.text
        assert "hidden-name" not in other.text
        assert "script-src 'self'" in page.headers["Content-Security-Policy"]


def test_a_finding_says_what_it_costs(cast, browse, scanned):
    Finding.objects.filter(label="big:hash").update(length=850_000, bytes=50_000_000)
    page = browse(cast.viewer).get(Finding.objects.get(label="big:hash").get_absolute_url()).text
    assert "Reading it whole blocks every client for about 89.4 ms." in page
    assert "never HGETALL" in page


def test_chart_links_lead_to_the_matching_findings(cast, browse, scanned):
    viewer = browse(cast.viewer)
    charts = viewer.get(scanned.get_absolute_url()).context["charts"]

    def behind(chart, place):
        link = charts[chart]["data"][0]["customdata"][place]
        return {finding.label for finding in viewer.get(link).context["cl"].result_list}

    assert set() < behind("sizes", -1) < behind("ttls", 0)
    types = charts["types"]["layout"]["yaxis"]["ticktext"]
    assert behind("types", types.index("stream")) == {"big:stream", "hides:stream"}
    assert behind("ttls", 1) == set()
    assert {row.label for row in viewer.get("/admin/scans/finding/?q=HIDES:z").context["cl"].result_list} == {
        "hides:zset"
    }


def test_empty_pages_say_what_to_do_next(cast, browse):
    admin = browse(cast.admin)
    assert "Add a server" in admin.get("/admin/").text
    assert "Ask an admin" in browse(cast.viewer).get("/admin/").text
    assert "choose Scan now" in admin.get("/admin/scans/scan/").text


def test_the_instance_list_takes_a_fixed_number_of_queries(cast, browse, register, server, work):
    load(server, small_keys(10))
    viewer, counts = browse(cast.viewer), []
    for name in "abcd":
        workflow.start(cast.requester, register(server, name))
        work()
        with CaptureQueriesContext(connection) as queries:
            viewer.get("/admin/scans/instance/")
        counts.append(len(queries))
    assert counts[1] == counts[-1]
    assert Instance.objects.count() == 4
