"""Which of the provider's groups gives which role. The settings import this, so it imports no model."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# A group's name may hold `=` and `:`, as LDAP's do, so the last `=` ends it.
_ENTRY = re.compile(r"(.+?)\s*=\s*(viewer|dba|approver|admin)\s*(?::\s*([^=]{1,100}))?", re.I)


class Grant(NamedTuple):
    group: str
    role: str
    # Empty for the default team. An admin of no team is a site admin.
    team: str


def parse_grants(entries: Iterable[str]) -> list[Grant]:
    matches = [_ENTRY.fullmatch(entry) for entry in entries]
    if not all(matches):
        raise ValueError("Write each as GROUP=ROLE or GROUP=ROLE:TEAM. The roles are viewer, dba, approver and admin.")
    return [Grant(match[1], match[2].upper(), match[3] or "") for match in matches if match]
