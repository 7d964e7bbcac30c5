import subprocess
import sys

import pytest
from playwright.sync_api import expect

from lab import accessibility
from lab.browser import log_in, open_page
from lab.crawl import crawl, path_shape
from lab.site import Site
from lab.tour import furnished, html_of, visitor


@pytest.mark.timeout(700)
def test_every_page_is_accessible_in_light_and_dark_and_on_a_phone(start):
    site = start(Site())
    with furnished(site):
        site.stop()
    subprocess.run([sys.executable, "-m", "lab.large_fleet", "2"], env=site.variables, check=True)
    site.start("web")
    password = site.password("chief", "admin")
    session = visitor(site, "chief", password)
    starts = ["/admin/", "/admin/scans/instance/1/", "/admin/console/searchindex/?q=product"]
    urls = list(crawl(lambda url: html_of(session.get(site.url + url, stream=True)), starts, path_shape))
    assert len(urls) > 40

    page, errors = start(open_page())
    page.goto(site.url)
    found = {"login": accessibility.problems(page)}
    log_in(page, site.url, "chief", password)
    for url in urls:
        page.goto(site.url + url)
        found[url] = accessibility.problems(page) + errors
        errors.clear()
    lines = [f"{url} {problem}" for url, problems in found.items() for problem in problems]
    assert not lines, "\n".join(lines)


def test_the_check_finds_an_unnamed_button_faint_text_and_a_wide_page(page):
    page.set_content('<button></button><p style="color: #ddd; width: 900px">Faint</p>')
    found = " ".join(accessibility.problems(page))
    assert all(words in found for words in ("button-name", "color-contrast", "wider than the screen"))


def test_a_finding_can_be_found_and_accepted_by_keyboard_alone(page, start):
    site = start(Site())
    site.stop()
    subprocess.run([sys.executable, "-m", "lab.large_fleet", "1"], env=site.variables, check=True)
    site.start("web")
    password, keys = site.password("chief", "admin"), page.keyboard

    def tab_to(selector):
        page.wait_for_selector(selector)
        for _ in range(80):
            keys.press("Tab")
            if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
                return
        pytest.fail(f"Tab does not reach {selector}.")

    page.goto(site.url)
    page.wait_for_selector("[name=username]:focus")
    keys.type("chief")
    keys.press("Tab")
    keys.type(password)
    keys.press("Enter")
    tab_to("#menu a[href$='findinggroup/']")
    keys.press("Enter")
    tab_to("select[name=action]")
    keys.type("Acc")
    tab_to("[name=reason]")
    keys.type("It is meant to be big.")
    tab_to("tbody [type=checkbox]")
    keys.press("Space")
    keys.press("Enter")
    expect(page.locator(".messagelist")).to_contain_text("Changed")
    accepted = site.api(site.token("chief", "admin"), "findings?triage=accepted")["items"]
    assert any(each["triage_reason"] == "It is meant to be big." for each in accepted)
