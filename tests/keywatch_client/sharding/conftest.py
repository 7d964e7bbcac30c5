from tests.remediation.desk import desk, redis
from tests.remediation.reshard.conftest import long_lease

__all__ = ["desk", "long_lease", "redis"]
