import os
import subprocess
import sys

import pytest
from django.core import checks

from keywatch.access.models import ApiToken
from keywatch.access.tokens import issue_token


def keywatch(home, *arguments, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("KEYWATCH", "DJANGO"))}
    variables = {**inherited, "KEYWATCH_HOME": str(home), **variables}
    return subprocess.run([sys.executable, "-m", "keywatch", *arguments], env=variables, capture_output=True, text=True)


def test_naming_the_host_is_all_that_a_clean_deployment_check_needs(tmp_path):
    done = keywatch(
        tmp_path, "check", "--deploy", "--fail-level", "WARNING", KEYWATCH_ALLOWED_HOSTS="keywatch.example.com"
    )
    assert (done.returncode, done.stdout) == (0, "System check identified no issues (0 silenced).\n"), done.stderr


def test_secrets_and_host_names_are_taken_as_typed(tmp_path):
    typed = {f"KEYWATCH_{name}": "$tarts-so" for name in ("SECRET_KEY", "ENCRYPTION_KEYS", "OIDC_CLIENT_SECRET")}
    shown = "s.SECRET_KEY, *s.KEYWATCH_KEYRING.secrets(), s.KEYWATCH_OIDC_CLIENT_SECRET, s.KEYWATCH_URL"
    script = f"from django.conf import settings as s; print({shown})"
    done = keywatch(tmp_path, "shell", "-v0", "-c", script, KEYWATCH_ALLOWED_HOSTS=".example.com, b.example", **typed)
    assert done.stdout.split() == [*typed.values(), "https://b.example"], done.stderr


def test_only_a_trusted_proxy_can_say_that_a_request_was_encrypted(client, settings, db):
    settings.SECURE_SSL_REDIRECT = True

    def status(path, peer):
        return client.get(path, REMOTE_ADDR=peer, headers={"X-Forwarded-Proto": "https"}).status_code

    assert (status("/admin/login/", "127.0.0.1"), status("/admin/login/", "203.0.113.1")) == (200, 301)
    assert status("/healthz?live", "203.0.113.1") == 200


def test_weak_choices_are_named_with_their_fix(cast, settings):
    def warnings():
        found = checks.run_checks(include_deployment_checks=True, databases=["default"])
        return {each.id: each.hint for each in found if each.id.startswith("keywatch.W1")}

    assert warnings() == {}
    settings.KEYWATCH_ALLOW_SELF_APPROVAL, settings.ALLOWED_HOSTS = True, ["*"]
    issue_token(cast.viewer, "old")
    ApiToken.objects.update(expires_at=None)
    assert len(warnings()) == 3 and all(warnings().values())


@pytest.mark.parametrize("path", ["/admin/login/", "/api/v1/docs", "/api/v1/instances", "/no/such/page"])
def test_every_answer_forbids_inline_scripts_and_styles(client, db, path):
    policy = client.get(path)["Content-Security-Policy"]
    assert "default-src 'none'; script-src 'self';" in policy and "unsafe" not in policy
