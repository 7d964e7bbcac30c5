from tests.remediation.desk import desk, redis

__all__ = ["desk", "redis"]
