from tests.remediation.desk import desk

__all__ = ["desk"]
