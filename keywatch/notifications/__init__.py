"""Ways to tell people. Each channel is one file that ends in a `CHANNEL`.

They are not Apprise's plugins, which log tokens at debug level, read replies of any size, cannot be held to a
checked address, and take URL options that open files.
"""

from keywatch.notifications import dingtalk, feishu, mail, pagerduty, slack, teams, webhook
from keywatch.notifications.channel import Channel

_UNITS = (mail, slack, teams, dingtalk, feishu, pagerduty, webhook)
CHANNELS: dict[str, Channel] = {unit.CHANNEL.name: unit.CHANNEL for unit in _UNITS}
