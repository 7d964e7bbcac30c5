"""A request's keys with their outcomes, for pages, API and download."""

from base64 import b64encode
from collections.abc import Iterator
from itertools import islice

from django.http import StreamingHttpResponse

from keywatch import keynames
from keywatch.spreadsheet import csv_response
from remediation.models import Remediation, contents
from remediation.steps.outcomes import Outcome
from scans import masking


def entries(request: Remediation, outcome: Outcome | None = None, skip: int = 0) -> Iterator[tuple[bytes, Outcome]]:
    for page in contents.read_pages(request):
        indexes = page.having(*Outcome if outcome is None else [outcome])
        chosen, skip = indexes[skip:], max(skip - len(indexes), 0)
        yield from zip(page.names_at(chosen), map(Outcome, page.outcomes[chosen].tolist()), strict=True)


def some(request: Remediation, outcome: Outcome | None, offset: int, limit: int) -> list[tuple[bytes, Outcome]]:
    return list(islice(entries(request, outcome, offset), limit))


def download(request: Remediation) -> StreamingHttpResponse:
    def names(name: bytes) -> tuple[str, str]:
        if request.instance.mask_key_names:
            return masking.name(keynames.show(name)), ""
        return keynames.show(name), b64encode(name).decode()

    rows = ((*names(name), each.name.lower()) for name, each in entries(request))
    return csv_response(f"request-{request.pk}-keys.csv", ["key", "key_base64", "outcome"], rows)
