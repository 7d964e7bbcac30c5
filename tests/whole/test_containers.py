"""What can be tested of the Dockerfile and compose.yaml without a container engine.

The services' own commands and variables run as plain processes, on a database that was moved from SQLite as the
manual says. Only addresses are changed.
"""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import yaml

from lab.deployment import Deployment
from lab.keyspaces import collection, load
from lab.postgres import postgres
from lab.servers import Server
from lab.site import KEYWATCH, Site

CHECKOUT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((CHECKOUT / "compose.yaml").read_text())["services"]


def test_the_images_context_builds_a_whole_package(tmp_path):
    for name in re.findall("^!(.+)", (CHECKOUT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (CHECKOUT / name).is_dir() else shutil.copy)(CHECKOUT / name, tmp_path / name)
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path, check=True)
    names = zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).namelist()
    assert {"keywatch/templates/404.html", "keywatch/static/keywatch/theme.css", "console/home.py"} <= set(names)
    dockerfile = (CHECKOUT / "Dockerfile").read_text()
    assert all((tmp_path / source).exists() for source in re.findall(r"^COPY (\S+)", dockerfile, re.MULTILINE))
    arguments = json.loads(re.search("^CMD (.+)", dockerfile, re.MULTILINE)[1])
    subprocess.run([*KEYWATCH, *arguments, "--help"], check=True, capture_output=True)


def test_the_compose_services_take_over_from_sqlite(start, tmp_path):
    server, broker, database = start(Server(password="hunter2")), start(Server()), start(postgres())
    load(server, collection("hash", b"cart:\xff", 6000))
    before, old = server.client.hgetall(b"cart:\xff"), start(Site())
    admin, approver = old.token("admin", "admin"), old.token("approver", "approver")
    old.api(admin, "instances", {"name": "shop", "url": server.url, "allow_remediation": True})
    old.wait_for_state(admin, f"scans/{old.api(admin, 'scans', {'instance': 1})['id']}", "succeeded")
    old.api(admin, "remediations", {"instance": 1, "key": "cart:\\xff", "action": "unlink", "reason": "Old."})
    old.api(approver, "remediations/1/approve", {})
    old.wait_for_state(admin, "remediations/1", "succeeded")
    paths = ("scans/1", "remediations/1", "findings?kind=big_key&state=resolved")
    answers = [old.api(admin, path) for path in paths]
    old.stop()
    old.run("backup", str(tmp_path / "backup"))

    dotenv = {
        "POSTGRES_PASSWORD": "unused",
        "KEYWATCH_SECRET_KEY": "lab-secret-" * 5,
        "KEYWATCH_ENCRYPTION_KEYS": ",".join((old.home / "encryption-keys").read_text().split()),
    }
    addresses = {"database:5432/keywatch": database.partition("@")[2], "broker:6379": str(broker.address)}

    def local(text):
        text = re.sub(r"\$\{(\w+):\?.*?}", lambda found: dotenv[found[1]], text)
        return re.sub("|".join(addresses), lambda found: addresses[found[0]], text)

    variables = {name: local(value) for name, value in SERVICES["web"]["environment"].items()}
    variables["KEYWATCH_BACKUP_DIR"] = str(old.home / "backups")
    with (tmp_path / "backup").open("rb") as file:
        subprocess.run([*KEYWATCH, "restore", "-"], stdin=file, env=old.variables | variables, check=True)

    class Composed(Deployment):
        def start(self):
            addresses.update({"0.0.0.0": "127.0.0.1", "8000": str(self.port)})
            for service in filter(lambda each: "build" in each, SERVICES.values()):
                self.add(*map(local, service["command"]))

    urls = variables.pop("KEYWATCH_DATABASE_URL"), variables.pop("KEYWATCH_REDIS_URL")
    new = start(Composed(*urls, **variables))
    new.wait_for_health()
    subprocess.run([sys.executable, *map(local, SERVICES["web"]["healthcheck"]["test"][2:])], env={}, check=True)
    assert [new.api(admin, path) for path in paths] == answers
    assert answers[2]["count"] == 1
    new.api(approver, "remediations/1/undo", {})
    new.wait_for_state(admin, "remediations/1", "undone")
    assert server.client.hgetall(b"cart:\xff") == before
    assert "BROKEN" not in new.run("doctor")
    assert "Backed up" in new.run("backup", str(tmp_path / "from PostgreSQL"))
    assert "Restored" in old.run("restore", str(tmp_path / "from PostgreSQL"), "--replace")
