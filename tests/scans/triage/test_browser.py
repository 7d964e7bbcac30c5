from lab.browser import log_in
from lab.site import Site


def test_triage_and_the_calculator_work_by_keyboard(server, page):
    server.client.hset("cart:1", mapping=dict.fromkeys(range(6000), "v" * 100))
    with Site() as site:
        token = site.token("ann", "admin")
        site.run("shell", "-c", "u = User.objects.get(username='ann'); u.set_password('a long password'); u.save()")
        instance = site.api(token, "instances", {"name": "shop", "url": server.url})["id"]
        site.wait_for_state(token, f"scans/{site.api(token, 'scans', {'instance': instance})['id']}", "succeeded")
        log_in(page, f"{site.url}/admin/", "ann", "a long password")

        page.goto(f"{site.url}/admin/scans/findinggroup/?kind=big_key")
        page.press("[data-tick-all]", "Space")
        assert not page.is_visible("[name=until]")
        page.press("[name=action]", "ArrowDown")
        assert page.is_visible("[name=until]")
        page.press("[name=reason]", "Enter")
        page.wait_for_selector("text=Changed 1 finding.")
        (finding,) = site.api(token, "findings?kind=big_key")["items"]
        assert finding["triage"] == "snoozed"

        page.goto(f"{site.url}/admin/scans/finding/{finding['id']}/")
        assert page.input_value("[name=elements]") == "6000"
        page.focus("[name=elements]")
        for typed in ("1 MB", "5", "100"):
            page.keyboard.press("Tab")
            page.keyboard.type(typed)
        page.wait_for_selector("#figures >> text=100 shards")
        assert "29.3 GiB/s" in page.inner_text("#figures")
        page.keyboard.type("x")
        page.wait_for_selector("#figures >> text=is not a whole number")
