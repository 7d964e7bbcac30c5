"""Judge an open page in light, in dark and at phone width."""

from typing import Any

from playwright.sync_api import Page

from lab.programs import node_package
from lab.servers import Missing

DESKTOP: Any = {"width": 1400, "height": 900}
PHONE: Any = {"width": 375, "height": 740}
CHARTS_DRAWN = "[...document.querySelectorAll('.chart')].every((chart) => chart.querySelector('.main-svg'))"
_SERIOUS = """async (rules) => {
  // Preloading copies style sheets into the page, which its content security policy reports as an error.
  const options = { preload: false, resultTypes: ["violations"], ...(rules && { runOnly: rules }) };
  const { violations } = await axe.run(options);
  return violations.filter(({ impact }) => ["serious", "critical"].includes(impact))
    .map(({ id, nodes }) => `${id}: ${nodes[0].html.slice(0, 160)} ${nodes[0].any[0]?.message ?? ""}`);
}"""
_FITS = "document.documentElement.scrollWidth <= innerWidth"


def problems(page: Page) -> list[str]:
    """axe-core's serious and critical violations, and whether a phone would have to scroll sideways."""
    axe = node_package("axe-core")
    if not axe:
        raise Missing("axe-core is not installed")
    page.wait_for_load_state()
    page.wait_for_function(f"() => {CHARTS_DRAWN}")
    page.evaluate((axe / "axe.min.js").read_text())
    found = [f"light: {each}" for each in page.evaluate(_SERIOUS, None)]
    page.emulate_media(color_scheme="dark")
    page.evaluate("document.getAnimations().forEach((each) => each instanceof CSSTransition && each.finish())")
    found += [f"dark: {each}" for each in page.evaluate(_SERIOUS, ["color-contrast", "link-in-text-block"])]
    page.set_viewport_size(PHONE)
    found += [f"phone: {each}" for each in page.evaluate(_SERIOUS, ["scrollable-region-focusable"])]
    found += ["phone: the page is wider than the screen"] * (not _soon(page, _FITS))
    page.set_viewport_size(DESKTOP)
    page.emulate_media(color_scheme="light")
    return found


def _soon(page: Page, condition: str) -> bool:
    """Charts take a moment to follow a change of width."""
    for _ in range(30):
        if page.evaluate(condition):
            return True
        page.wait_for_timeout(100)
    return False
