from tests.remediation.desk import desk, redis  # noqa: F401
