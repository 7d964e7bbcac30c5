"""Every setting comes from a KEYWATCH_* variable; docs/settings.md lists them."""

from keywatch.settings.alerts import *  # noqa: F403
from keywatch.settings.retention import *  # noqa: F403
from keywatch.settings.security import *  # noqa: F403
from keywatch.settings.services import *  # noqa: F403
from keywatch.settings.web import *  # noqa: F403
