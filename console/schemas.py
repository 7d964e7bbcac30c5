"""What the API gives for risk, trends, comparisons, patterns and search. Growth is in bytes a day."""

from datetime import datetime
from typing import Annotated, Literal

from ninja import Field, Schema
from pydantic import BaseModel

from console.compare import Comparison
from console.models import KeyForecast, Outlook
from console.today import Today
from console.trends.stories import Story
from keywatch.api import Strict
from remediation.models import Remediation
from scans.models import FindingGroup

Id = Annotated[int, Field(ge=1, le=2**62)]
# PostgreSQL stores no NUL.
Text = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")]
Name = Annotated[str, Field(max_length=100, pattern=r"^[^\x00]*$")]
Level = Literal["calm", "low", "medium", "high", "critical"]


class OfInstance(Schema):
    instance: int = Field(alias="instance_id")
    instance_name: str = Field(alias="instance.name")


class OutlookOut(OfInstance):
    risk: int = Field(description="From 0 to 100.")
    level: Level
    reasons: list[str]
    findings: int = Field(description="Open, and neither snoozed nor accepted.")
    bytes: int | None
    growth: float | None
    node: str = Field(description="The primary that is closest to its maxmemory.")
    used_bytes: int | None
    max_bytes: int | None
    full_at: datetime | None
    memory_forecast: str
    last_scan: int | None = Field(alias="last_scan_id")
    scanned_at: datetime | None
    scan_failed: bool
    scan_overdue: bool
    scan_problem: str

    @staticmethod
    def resolve_level(outlook: Outlook) -> str:
        return Outlook.Level(outlook.level).name.lower()


class PatternTrendOut(OfInstance):
    pattern: str
    type: str
    keys: int
    bytes: int
    growth: float | None
    no_ttl_share: float | None
    seen_at: datetime | None


class KeyGrowthOut(OfInstance):
    finding: int = Field(alias="finding_id")
    key: str = Field(alias="finding.label")
    db: int = Field(alias="finding.db")
    type: str = Field(alias="finding.type")
    bytes: int = Field(alias="finding.bytes")
    growth: float | None


class NearKeyOut(KeyGrowthOut):
    value: int
    limit: int
    unit: str
    crosses_at: datetime | None = Field(description="Null where the history supports no forecast.")
    forecast: str

    @staticmethod
    def resolve_forecast(row: KeyForecast) -> str:
        return row.sentence


class NewItemOut(OfInstance):
    item: int = Field(alias="pk", description="The item to triage.")
    kind: str
    pattern: str
    severity: Level
    raised: int | None = Field(description="How many became new, worse or back again. Null if too many to count.")
    findings: int = Field(alias="count")

    @staticmethod
    def resolve_severity(group: FindingGroup) -> str:
        return group.tone


class ListedRequestOut(OfInstance):
    id: int
    title: str
    freed_bytes: int

    @staticmethod
    def resolve_title(request: Remediation) -> str:
        return str(request)


class OverviewOut(Schema):
    headline: str
    instance_count: int
    levels: dict[Level, int]
    bytes: int
    growth: float | None
    ranked: list[OutlookOut]
    new_count: int
    new: list[NewItemOut]
    waiting_count: int
    waiting: list[ListedRequestOut]
    scan_trouble_count: int
    scan_trouble: list[OutlookOut]
    filling: list[OutlookOut]
    crossing: list[NearKeyOut]
    growing_instances: list[OutlookOut]
    growing_patterns: list[PatternTrendOut]
    growing_keys: list[KeyGrowthOut]
    reclaimed_bytes: int
    last_reclaimed: list[ListedRequestOut]

    @staticmethod
    def resolve_levels(today: Today) -> dict[str, int]:
        return {level.name.lower(): today.fleet[level.name.lower()] for level in Outlook.Level}

    @staticmethod
    def resolve_bytes(today: Today) -> int:
        return int(today.fleet["total_bytes"])

    @staticmethod
    def resolve_growth(today: Today) -> float | None:
        return today.fleet["total_growth"]  # type: ignore[no-any-return]

    @staticmethod
    def resolve_scan_trouble_count(today: Today) -> int:
        return int(today.fleet["scan_trouble"])

    @staticmethod
    def resolve_reclaimed_bytes(today: Today) -> int:
        return today.reclaimed["total"]


class PointOut(BaseModel):
    at: datetime
    bytes: int
    amount: int = Field(description="Keys, or a key's length. For a node, its maxmemory.")
    method: str = Field(description='"live", "file", or "lengths" for a scan without MEMORY USAGE.')
    version: str


class MarkOut(Schema):
    at: datetime
    kind: Literal["remedy", "upgrade", "move"]
    text: str
    url: str


class LimitOut(Schema):
    value: int
    unit: str
    reached_at: datetime | None = Field(description="Null where the history supports no forecast.")
    forecast: str = Field(alias="sentence")


class TrendOut(Schema):
    """Sizes by two methods or two versions cannot be compared. `growth` leaves those steps out."""

    points: list[PointOut]
    marks: list[MarkOut]
    growth: float | None
    limit: LimitOut | None

    @staticmethod
    def resolve_points(story: Story) -> list[PointOut]:
        return [
            PointOut(at=at.moment, bytes=at.bytes, amount=at.amount, method=at.basis.method, version=at.basis.version)
            for at in story.points
        ]


class NodeTrendOut(TrendOut):
    node: str = Field(alias="title")


class PatternOut(Schema):
    id: int
    pattern: str
    team: str = Field(alias="team.name")
    name: str
    owner: str
    instances: int
    key_count: int = Field(alias="keys")
    bytes: int
    growth: float


class PatternChanges(Strict):
    """Fields that are left out keep their value."""

    name: Name = ""
    owner: Name = ""


class FoundKeyOut(OfInstance):
    finding: int = Field(alias="pk")
    key: str = Field(alias="label")
    db: int
    kind: str
    state: str
    severity: Level = Field(alias="tone")
    pattern: str
    type: str
    bytes: int
    length: int | None


class FoundInstanceOut(Schema):
    instance: int = Field(alias="pk")
    instance_name: str = Field(alias="name")


class SearchOut(Schema):
    items: list[FoundKeyOut]
    count: int
    cut: bool = Field(description="More keys may match than were counted.")
    patterns: list[PatternOut]
    instances: list[FoundInstanceOut]


class PatternChangeOut(Schema):
    pattern: str
    difference: int
    bytes_before: int
    bytes_after: int
    keys_before: int
    keys_after: int


class KeyChangeOut(Schema):
    finding: int = Field(alias="finding.pk")
    key: str = Field(alias="finding.label")
    db: int = Field(alias="finding.db")
    difference: int
    bytes_before: int | None = Field(description="Null if it was absent or small. The difference is then a bound.")
    bytes_after: int | None


class RestOut(Schema):
    number: int
    difference: int


class ComparisonOut(Schema):
    """`patterns` and `other_patterns` add up to `difference`. So do `keys`, `other_keys` and `not_in_listed_keys`."""

    before: int = Field(alias="before.pk")
    after: int = Field(alias="after.pk")
    comparable: bool
    caveats: list[str]
    notes: list[str]
    summary: str
    difference: int
    key_difference: int
    patterns: list[PatternChangeOut]
    other_patterns: RestOut
    keys: list[KeyChangeOut]
    other_keys: RestOut
    not_in_listed_keys: int

    @staticmethod
    def resolve_comparable(comparison: Comparison) -> bool:
        return not comparison.caveats
