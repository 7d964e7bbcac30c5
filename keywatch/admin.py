"""Django looks for this app's pages here, and finds its checks with them."""

import keywatch.access.admin
import keywatch.access.checks
import keywatch.audit.admin  # noqa: F401
