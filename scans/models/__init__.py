from scans.models.credential import Credential
from scans.models.environment import Environment
from scans.models.finding import Finding, Observation, Triage
from scans.models.hot import AppReport, HotReading, HotSettings, ReportToken, Watch
from scans.models.inspection import Inspection
from scans.models.instance import Instance, ThresholdRule
from scans.models.monitoring import AuditRun, LoadSample, SlowCommand, WatchedNode
from scans.models.scan import Scan, ScanPart
from scans.models.snapshot import PickUp, SnapshotFile
from scans.models.triage import Comment, FindingGroup

__all__ = [
    "AppReport",
    "AuditRun",
    "Comment",
    "Credential",
    "Environment",
    "Finding",
    "FindingGroup",
    "HotReading",
    "HotSettings",
    "Inspection",
    "Instance",
    "LoadSample",
    "Observation",
    "PickUp",
    "ReportToken",
    "Scan",
    "ScanPart",
    "SlowCommand",
    "SnapshotFile",
    "ThresholdRule",
    "Triage",
    "Watch",
    "WatchedNode",
]
