from scans.models.credential import Credential
from scans.models.environment import Environment
from scans.models.finding import Finding, Observation
from scans.models.instance import Instance, ThresholdRule
from scans.models.scan import Scan, ScanPart

__all__ = [
    "Credential",
    "Environment",
    "Finding",
    "Instance",
    "Observation",
    "Scan",
    "ScanPart",
    "ThresholdRule",
]
