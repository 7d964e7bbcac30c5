"""Django looks for this app's pages here."""

import keywatch.access.admin
import keywatch.audit.admin  # noqa: F401
