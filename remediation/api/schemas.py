import binascii
from base64 import b64decode, b64encode
from datetime import datetime
from typing import Annotated, Any, Self

from django.http import HttpRequest
from ninja import Field, Schema
from pydantic import AfterValidator, AwareDatetime, BaseModel, BeforeValidator, ConfigDict

from keywatch import keynames, units
from keywatch.api import find
from keywatch.refusals import Refusal
from remediation import authority, explain
from remediation.durations import Duration
from remediation.filing import MOST_NAMED_KEYS, Draft
from remediation.models import Remediation
from remediation.steps.criteria import Criteria
from scans.models import Finding, Instance

Size = Annotated[int, BeforeValidator(lambda typed: units.parse_size(str(typed)))]
Id = Annotated[int, Field(ge=0, lt=2**63)]


class Strict(BaseModel):
    """A misspelt filter must not widen a request."""

    model_config = ConfigDict(extra="forbid")


class Filters(Strict):
    type: Annotated[str, AfterValidator(str.lower)] = Field(default="", pattern=r"^[\w-]{0,40}$")
    min_bytes: Size = 0
    max_bytes: Size = 0
    min_idle: Duration = 0
    no_ttl: bool = False


class RequestIn(Strict):
    """Give a key, several keys, findings or a pattern. `enable_lazyfree` takes none of these."""

    instance: Id
    db: int | None = None
    key: str | None = None
    key_base64: str | None = None
    keys: list[str] = []
    keys_base64: list[str] = []
    findings: list[Id] = Field(default=[], max_length=MOST_NAMED_KEYS)
    pattern: str = ""
    filters: Filters = Filters()
    action: str
    params: dict[str, Any] | None = None
    reason: str
    run_at: AwareDatetime | None = None

    def draft(self, request: HttpRequest) -> Draft:
        instance = find(request, Instance.objects.all(), self.instance)
        one = name_from(self.key, self.key_base64)
        keys = [*([] if one is None else [one]), *map(_parse, self.keys), *map(_decode, self.keys_base64)]
        chosen = list(
            instance.findings.filter(pk__in=self.findings, kind__in=[Finding.Kind.BIG_KEY, Finding.Kind.HOT_KEY])
        )
        databases = {finding.db for finding in chosen} | ({self.db} - {None})
        if len(chosen) < len(set(self.findings)) or len(databases) > 1:
            raise Refusal("The findings must be big keys, or hot ones, in one database of this instance.")
        keys += [bytes(finding.key) for finding in chosen]
        filters, db = Criteria(**self.filters.model_dump()), next(iter(databases), None)
        pattern = _parse(self.pattern)
        return Draft(instance, self.action, self.reason, db, self.params or {}, keys, pattern, filters, self.run_at)


class ApproveIn(Strict):
    plan_digest: str = Field(default="", description="If given, the approval counts only for this very plan.")
    confirm: str = Field(default="", description="The instance's name, where the policy asks for it.")


class TextIn(Schema):
    reason: str = ""


class CommentIn(Strict):
    text: str


class UndoIn(Strict):
    name: str | None = Field(default=None, description="Restore the one key under this name.")
    name_base64: str | None = None
    suffix: str = Field(default="", description="Restore every key with this added to its name.")


class KeyOut(Schema):
    key: str
    key_base64: str
    outcome: str

    @classmethod
    def of(cls, name: bytes, outcome: str) -> Self:
        return cls(key=keynames.show(name), key_base64=b64encode(name).decode(), outcome=outcome)


class KeysOut(Schema):
    items: list[KeyOut]
    count: int


class RequestOut(Schema):
    id: int
    instance: int = Field(alias="instance_id")
    db: int
    key: str | None
    key_base64: str | None
    pattern: str
    filters: dict[str, Any]
    action: str
    params: dict[str, Any]
    reason: str
    requested_by: str = Field(alias="requested_by.username")
    state: str
    status: str
    undoing: bool
    progress: float
    seconds_left: float | None
    key_count: int
    bytes: int
    estimated: bool
    outcomes: dict[str, int] = Field(alias="tally")
    freed_bytes: int
    memory_before: int | None
    memory_after: int | None
    backup_bytes: int
    backup_until: datetime | None
    can_undo: bool
    leftover: str
    needs_review: bool
    created_at: datetime
    planned_at: datetime | None
    run_at: datetime | None
    expires_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None

    @staticmethod
    def resolve_key(row: Remediation) -> str | None:
        return row.keys[0] if len(row.keys) == 1 else None

    @staticmethod
    def resolve_key_base64(row: Remediation) -> str | None:
        return b64encode(keynames.parse(row.keys[0])).decode() if len(row.keys) == 1 else None

    @staticmethod
    def resolve_undoing(row: Remediation) -> bool:
        return bool(row.undoing_from)


class RequestDetail(RequestOut):
    plan_digest: str
    approved_by: list[str]
    answers: dict[str, str]
    commands: list[str]
    warnings: list[str]
    preview: dict[str, Any]

    @staticmethod
    def resolve_approved_by(row: Remediation) -> list[str]:
        return [approval.user.username for approval in authority.approvals_of(row)]

    @staticmethod
    def resolve_answers(row: Remediation) -> dict[str, str]:
        return {answer.question: answer.text for answer in explain.answers(row)} if row.planned_at else {}

    @staticmethod
    def resolve_commands(row: Remediation) -> list[str]:
        return explain.commands(row)


class EventOut(Schema):
    at: datetime
    who: str = Field(alias="actor_name")
    action: str
    summary: str


def name_from(text: str | None, encoded: str | None) -> bytes | None:
    """A client that copies a finding sends both, and its text form may be cut."""
    return _decode(encoded) if encoded is not None else None if text is None else _parse(text)


def _parse(text: str) -> bytes:
    try:
        return keynames.parse(text)
    except UnicodeError:
        raise Refusal("A name is not valid Unicode. Send it in base64.") from None


def _decode(encoded: str) -> bytes:
    try:
        return b64decode(encoded.strip(), validate=True)
    except (binascii.Error, ValueError):
        raise Refusal(f"“{ascii(encoded[:40])[1:-1]}” is not base64.") from None
