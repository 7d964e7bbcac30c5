import console.alerts.models  # noqa: F401
from console.models.names import Pattern, SearchIndex
from console.models.outlook import KeyForecast, Outlook
from console.models.trends import InstanceTrend, KeyTrend, NodeTrend, PatternTrend

__all__ = [
    "InstanceTrend",
    "KeyForecast",
    "KeyTrend",
    "NodeTrend",
    "Outlook",
    "Pattern",
    "PatternTrend",
    "SearchIndex",
]
