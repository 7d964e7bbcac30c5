"""Mask what the API answers."""

import json
from typing import Any

from django.contrib.auth.models import User
from django.http import HttpRequest
from ninja.renderers import JSONRenderer

from scans.masking.data import Masker
from scans.models import Instance

_EXEMPT = "reply_holds_no_key_names"


class Renderer(JSONRenderer):
    """Every JSON reply of the API passes through here, refusals too, so a new call cannot forget to mask."""

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> Any:
        text = super().render(request, data, response_status=response_status)
        user = getattr(request, "auth", None)
        # A 422 is about nothing but what the caller sent.
        is_exempt = response_status == 422 or (response_status < 400 and hasattr(request, _EXEMPT))
        if is_exempt or not isinstance(user, User) or not (masker := Masker(user)).masked:
            return text
        owner = masker.strictest(map(_instance_of, getattr(request, "found_rows", [])))
        return json.dumps(masker.data(json.loads(text), owner))


def holds_no_names(request: HttpRequest) -> None:
    """For a reply that is made of Keywatch's own text, which masking would only garble."""
    setattr(request, _EXEMPT, True)


def _instance_of(row: Any) -> int | None:
    if isinstance(row, Instance):
        return row.pk
    *way, _ = getattr(row, "team_path", "").split("__")
    for step in way[:-1]:
        row = getattr(row, step)
    return getattr(row, "instance_id", None)
