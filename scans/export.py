"""Findings as data, for the API and for CSV."""

from base64 import b64encode
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse

from keywatch import keynames
from keywatch.spreadsheet import csv_response
from scans.models import Finding

_COLUMNS = (
    "id instance instance_name kind state severity key key_base64 db type bytes bytes_estimated length encoding "
    "ttl_ms pattern ops_per_second bytes_per_second source first_seen_at last_seen_at"
)


def finding_data(finding: Finding) -> dict[str, Any]:
    name = bytes(finding.key)
    copied = "id kind state db type bytes length encoding ttl_ms pattern details first_seen_at last_seen_at resolved_at"
    return {
        **{field: getattr(finding, field) for field in copied.split()},
        **{field: finding.details.get(field) for field in ("ops_per_second", "bytes_per_second", "source")},
        "instance": finding.instance_id,
        "instance_name": finding.instance.name,
        "severity": finding.tone,
        "key": finding.label if finding.kind == Finding.Kind.SERVER else keynames.show(name),
        "key_base64": b64encode(name).decode(),
        "bytes_estimated": finding.estimated,
    }


def findings_csv(findings: QuerySet[Finding]) -> StreamingHttpResponse:
    columns, rows = _COLUMNS.split(), map(finding_data, findings.select_related("instance").iterator())
    return csv_response("findings.csv", columns, ([row[column] for column in columns] for row in rows))
