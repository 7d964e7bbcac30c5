from typing import ClassVar

from keywatch_client.rules import Rule
from remediation.actions.cooling import Cooling
from remediation.durations import show_duration


class CacheLocally(Cooling):
    name: ClassVar[str] = "cache_locally"
    label: ClassVar[str] = "Cache locally"
    summary: ClassVar[str] = "Have each application process keep the key's replies for a moment."
    rank: ClassVar[int] = 60

    @property
    def rule(self) -> Rule:
        return Rule(cache=True, stale_seconds=self.stale)

    def effect(self, subject: str) -> str:
        return (
            f"For {show_duration(self.duration)}, each process on keywatch_client reads {subject} once every "
            f"{show_duration(self.stale)}, and answers from its own memory in between. The key is not changed."
        )
