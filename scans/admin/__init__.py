from scans.admin import credentials, environments, findings, instances, scans, triage  # noqa: F401
