from typing import cast

from django.contrib import admin

from remediation.admin import cleanups, policies, requests, standing
from remediation.admin.filing_pages import request_for_findings
from scans.admin.findings import FindingAdmin
from scans.models import Finding

__all__ = ["cleanups", "policies", "requests", "standing"]

cast(FindingAdmin, admin.site.get_model_admin(Finding)).extra_actions.append(request_for_findings)
