"""The admin site: open to every active user, with roles deciding what each of them sees."""

from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.auth.forms import AuthenticationForm
from django.http import HttpRequest
from django.urls import reverse
from django.utils.module_loading import import_string

SECTIONS = ("Watch", "Fix", "Set up")


class Site(admin.AdminSite):
    site_header = site_title = "Keywatch"
    site_url = None
    login_form = AuthenticationForm

    def has_permission(self, request: HttpRequest) -> bool:
        return request.user.is_active

    def index(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> Any:
        return import_string(settings.KEYWATCH_HOME_PAGE)(request)

    def app_index(self, request: HttpRequest, app_label: str, extra_context: dict[str, Any] | None = None) -> Any:
        return self.index(request)

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        return {
            "site_title": self.site_title,
            "site_header": self.site_header,
            "has_permission": self.has_permission(request),
            "is_popup": False,
            "is_nav_sidebar_enabled": True,
            "navigation": self._navigation(request) if self.has_permission(request) else [],
        }

    def _navigation(self, request: HttpRequest) -> list[dict[str, Any]]:
        pages: list[Any] = [page for page in self._registry.values() if getattr(page, "menu", None)]
        links = []
        for page in sorted(pages, key=lambda page: (SECTIONS.index(page.menu[0]), page.menu[1])):
            if page.has_view_permission(request):
                url = reverse(f"admin:{page.opts.app_label}_{page.opts.model_name}_changelist")
                link = {"section": page.menu[0], "name": page.opts.verbose_name_plural, "url": url}
                links.append({**link, "current": request.path.startswith(url), "badge": page.badge(request)})
        return links
