from scans.admin import credentials, environments, findings, instances, scans  # noqa: F401
