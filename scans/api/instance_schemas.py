"""What the API takes and gives for instances."""

from datetime import datetime
from typing import Any

from ninja import Field, Schema

from keywatch.api import Strict
from scans.health import twins
from scans.models import Instance


class Limits(Strict):
    """Sizes may be text, like "10 MB". Null follows the environment, or the default."""

    string_bytes: int | str | None = None
    collection_length: int | str | None = None
    memory_bytes: int | str | None = None


class Settings(Limits):
    pattern_keys: int | str | None = None
    schedule: str | None = None
    quiet_hours: str | None = None
    time_zone: str | None = None


class StoredLimits(Schema):
    string_bytes: int | None
    collection_length: int | None
    memory_bytes: int | None


class StoredSettings(StoredLimits):
    pattern_keys: int | None
    schedule: str
    quiet_hours: str
    time_zone: str


class InstanceChanges(Settings):
    """Fields that are left out keep their value. Sizes may be text, like "10 MB"; null follows the environment."""

    name: str = ""
    url: str = Field("", examples=["redis://user:password@host:6379"])
    team: str | int = ""
    environment: str | int = ""
    allow_remediation: bool = False
    mask_key_names: bool = False
    network_zone: str = ""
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


class NewInstance(InstanceChanges):
    name: str


class InstanceOut(StoredSettings):
    id: int
    name: str
    url: str = Field(description="Without the login.")
    team: str = Field(alias="team.name")
    environment: str = Field(alias="environment.name")
    allow_remediation: bool
    mask_key_names: bool
    network_zone: str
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
