"""Keywatch away from its checkout. The new environment borrows only the dependencies of this one."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from lab.site import Site
from tests.whole.loop import walk_the_loop

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_keywatch_runs_the_loop(source, tmp_path, start, server):
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    (packages,) = (tmp_path / "venv/lib").glob("python*/site-packages")
    # A path listed here is searched, but its own .pth files, which lead to the checkout, are not read.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    package = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=CHECKOUT, check=True
        )
        (package,) = tmp_path.glob("*.whl")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([python, "-m", "pip", "install", "-q", *offline, package], cwd=tmp_path, check=True)

    site = start(Site((str(tmp_path / "venv/bin/keywatch"),)))
    assert str(packages) in site.run("shell", "-c", "import scans; print(scans.__file__)")
    assert b"keywatch/theme.css" in site.get("/admin/login/")
    for path in ("keywatch/theme.css", "plotly/plotly.min.js", "admin/css/base.css", "ninja/swagger-ui-bundle.js"):
        assert len(site.get(f"/static/{path}")) > 1000
    walk_the_loop(site, server)
