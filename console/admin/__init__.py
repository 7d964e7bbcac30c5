import console.alerts.admin  # noqa: F401
from console import refresh  # noqa: F401  It listens for instances that are deleted.
from console.admin import lists, patterns, trends  # noqa: F401
