import pytest

from scans.hot.deployment import watch_deployment
from scans.hot.node_watch import Options


@pytest.fixture
def watch():
    def run(group, seconds=1, target=None, **options):
        return watch_deployment(target or group.target, Options(seconds, **options))[0]

    return run


def named(ranking, name):
    return next(key for key in ranking.keys if key.name == name)


def gets(name, times):
    return [["GET", name]] * times
