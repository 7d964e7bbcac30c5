import re

from playwright.sync_api import expect

from lab.browser import log_in
from lab.keyspaces import collection, load, small_keys
from lab.site import Site

expect.set_options(timeout=60_000)
HOSTILE = '<a href="/x">tag</a><img src=x onerror=alert(1)>'


def test_the_whole_loop_in_a_browser(page, start, server):
    load(server, [*small_keys(2000), *collection("zset", "leaderboard", 60_000), ["EXPIRE", "leaderboard", 9000]])
    server.client.set(HOSTILE, "v" * 2_000_000)
    before = server.client.zrange("leaderboard", 0, -1, withscores=True)
    site = start(Site())
    hosts = set()
    page.on("request", lambda request: hosts.add(request.url.split("/")[2]) if "://" in request.url[:8] else None)

    page.goto(re.search(r"http\S+/setup/\S+", site.log.read_text())[0])
    page.fill("[name=username]", "admin")
    for name in ("password1", "password2"):
        page.fill(f"[name={name}]", "a long sentence")
    page.get_by_role("button", name="Create the first admin").click()
    page.get_by_role("link", name="Add a server").click()
    page.fill("[name=name]", "shop")
    page.fill("[name=url]", server.url)
    page.check("[name=allow_remediation]")
    page.click("[name=_save]")
    expect(page.locator("h1")).to_contain_text("Reachable")
    passwords = {role: site.password(role, role) for role in ("dba", "approver")}

    log_in(page, site.url, "dba", passwords["dba"])
    page.locator("#menu").get_by_role("link", name="Instances").click()
    page.get_by_role("link", name="shop").click()
    page.get_by_role("button", name="Scan now").click()
    expect(page.locator(".chart.js-plotly-plot")).to_have_count(5)
    expect(page.get_by_label("The biggest keys")).to_contain_text('<a href="/x">tag</a>')
    assert page.locator(".chart a, .chart img").count() == 0
    page.locator(".treemap text", has_text="leaderboard").click(force=True)
    page.wait_for_url("**/console/**")
    page.get_by_role("table").get_by_role("link", name="leaderboard").click()
    expect(page.get_by_text("Reading it whole blocks every client for about")).to_be_visible()
    page.locator("#remedies").get_by_role("link", name="Delete", exact=True).click()
    page.fill("[name=reason]", "Last season's ranking.")
    page.get_by_role("button", name="Send for approval").click()
    expect(page.locator("#state")).to_be_visible()
    assert page.get_by_role("button", name="Approve").count() == 0

    log_in(page, site.url, "approver", passwords["approver"])
    page.locator("section", has_text="Waiting for your approval").get_by_role("link").click()
    page.fill("#confirm", "shop")
    page.get_by_role("button", name="Approve").click()
    undo = page.get_by_role("link", name="Undo")
    expect(undo).to_be_visible()
    assert not server.client.exists("leaderboard")
    undo.click()
    page.get_by_role("button", name="Undo").click()
    expect(page.locator("#state")).to_contain_text("Undone")
    assert server.client.zrange("leaderboard", 0, -1, withscores=True) == before
    assert 8000 < server.client.ttl("leaderboard") <= 9000

    page.get_by_role("link", name="API", exact=True).click()
    expect(page.get_by_text("/api/v1/findings.csv")).to_be_visible()
    assert hosts == {f"127.0.0.1:{site.port}"}
