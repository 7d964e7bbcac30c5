"""What the manual names exists."""

import json
import re
import subprocess

import pytest

from lab.site import KEYWATCH
from tests.manual.pages import PAGES, ROOT, blocks

MANUAL = "\n".join(page.read_text() for page in PAGES)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_json_parses(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    for block in blocks(page, "json"):
        json.loads(block)


def test_the_readme_lists_every_page():
    listed = (ROOT / "README.md").read_text() + (ROOT / "docs/benchmarks.md").read_text()
    assert [page.name for page in PAGES[1:] if page.name not in listed] == []


def test_the_manual_and_the_code_have_the_same_settings():
    source = "".join(path.read_text() for path in (ROOT / "keywatch").rglob("*.py"))
    # `serve` passes its address on to its children.
    read = set(re.findall(r'\(\s*"(KEYWATCH_\w+)"', source)) - {"KEYWATCH_SERVED_AT"}
    assert set(re.findall(r"KEYWATCH_\w*[A-Z]\b", MANUAL)) == read
    listed = (ROOT / "docs/settings.md").read_text()
    assert [name for name in read if f"`{name}`" not in listed and "_OIDC_" not in name] == []


def test_every_command_flag_and_make_target_exists():
    flags = {}
    command = r"(?:^|`)keywatch ((?:user|keys) [a-z-]+|[a-z]+)([^`#|\n]*)"
    for name, rest in re.findall(command, MANUAL, re.M):
        flags.setdefault(name, set()).update(re.findall(r"--[a-z-]+", rest))
    assert len(flags) > 10
    for name, own in flags.items():
        usage = subprocess.check_output([*KEYWATCH, *name.split(), "--help"], text=True)
        assert [flag for flag in own if flag not in usage] == [], name
    for target in set(re.findall(r"(?:^|`)make ([a-z]+)", MANUAL, re.M)):
        subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)
