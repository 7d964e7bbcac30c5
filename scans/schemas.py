"""What the API takes and gives for instances, scans and findings."""

from datetime import datetime
from typing import Any, Literal

from ninja import Field, Schema

from scans.fleet.instance_form import LARGEST_DB
from scans.health import twins
from scans.models import Instance, Scan


class InstanceChanges(Schema):
    """Fields that are left out keep their value. Sizes may be text, like "10 MB"; null follows the environment."""

    model_config = {"extra": "forbid"}

    name: str = ""
    url: str = Field("", examples=["redis://user:password@host:6379"])
    team: str | int = ""
    environment: str | int = ""
    allow_remediation: bool = False
    host: str = ""
    port: int | None = None
    db: int | None = None
    username: str = ""
    password: str = ""
    remediation_username: str = ""
    remediation_password: str = ""
    sentinel_service: str = ""
    sentinel_username: str = ""
    sentinel_password: str = ""
    forget_logins: bool = False
    scan_credential: str | None = None
    remediation_credential: str | None = None
    sentinel_credential: str | None = None
    use_tls: bool = False
    verify_tls: bool = True
    ca_certificate: str = ""
    address_map: str = ""
    schedule: str | None = None
    quiet_hours: str | None = None
    time_zone: str | None = None
    string_bytes: int | str | None = None
    collection_length: int | str | None = None
    memory_bytes: int | str | None = None
    pattern_keys: int | str | None = None


class NewInstance(InstanceChanges):
    name: str


class InstanceOut(Schema):
    id: int
    name: str
    url: str = Field(description="Without the login.")
    team: str = Field(alias="team.name")
    environment: str = Field(alias="environment.name")
    allow_remediation: bool
    schedule: str
    quiet_hours: str
    time_zone: str
    next_scan_at: datetime | None
    checked_at: datetime | None
    problem: str = Field(description="Why it could not be reached, or empty.")
    kind: str | None
    version: str | None
    capabilities: dict[str, str]

    @staticmethod
    def resolve_kind(instance: Instance) -> Any:
        return instance.survey.get("kind")

    @staticmethod
    def resolve_version(instance: Instance) -> Any:
        return instance.survey.get("version")

    @staticmethod
    def resolve_capabilities(instance: Instance) -> Any:
        return instance.survey.get("capabilities", {})


class InstanceDetail(InstanceOut):
    registered_twice: bool = Field(description="Another instance covers the same server.")

    @staticmethod
    def resolve_registered_twice(instance: Instance) -> bool:
        return twins(instance).exists()


class NewScan(Schema):
    instance: int
    pace: Literal["gentle", "full"] = "gentle"
    urgent: bool = False
    match: str = Field("", max_length=500, pattern=r"^[^\x00]*$")
    db: int | None = Field(None, ge=0, le=LARGEST_DB)
    sample: bool = False


class ScanOut(Schema):
    id: int
    instance: int = Field(alias="instance_id")
    state: Scan.State = Field(description="A scan that missed anything ends `failed`, with what it saw.")
    complete: bool
    gaps: list[str]
    pace: str
    urgent: bool
    match: str
    db: int | None
    sample: bool
    from_files: bool
    snapshot_at: datetime | None = Field(description="When its RDB files were saved.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    progress: float = Field(alias="progress.share")
    seconds_left: float | None = Field(alias="progress.seconds_left")
    status: str = Field(alias="progress.status")
    keys_scanned: int = Field(alias="progress.keys")
    bytes: int
    big_key_count: int


class ScanDetail(ScanOut):
    report: dict[str, Any] = Field(description="As `keywatch scan --json` prints it; the big keys are findings.")


class FindingOut(Schema):
    id: int
    instance: int
    kind: str
    state: str
    severity: str
    key: str = Field(description=r"Bytes that are not printable text are written \xHH.")
    key_base64: str
    db: int
    type: str
    bytes: int
    bytes_estimated: bool
    length: int | None
    encoding: str
    ttl_ms: int | None = Field(description="When last seen. -1 for no TTL.")
    pattern: str
    ops_per_second: float | None = Field(description="Of a hot key, where its source gives a rate.")
    bytes_per_second: float | None
    source: str | None
    details: dict[str, Any]
    first_seen_at: datetime
    last_seen_at: datetime
    resolved_at: datetime | None


class Sighting(Schema):
    scan: int = Field(alias="scan_id")
    at: datetime
    bytes: int
    length: int | None


class FindingDetail(FindingOut):
    history: list[Sighting]


class FindingPage(Schema):
    items: list[FindingOut]
    count: int


class FindingFilters(Schema):
    instance: int | None = None
    state: Literal["open", "resolved", "all"] = "open"
    kind: Literal["big_key", "hot_key", "pattern", "server"] | None = None
    type: str | None = Field(None, pattern=r"^[^\x00]*$")
    pattern: str | None = Field(None, pattern=r"^[^\x00]*$")
