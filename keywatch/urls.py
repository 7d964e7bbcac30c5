from collections.abc import Callable

from django.apps import apps
from django.conf import settings
from django.contrib import admin
from django.http import HttpRequest, HttpResponse, HttpResponseNotFound
from django.urls import path, re_path
from django.utils.module_loading import import_string, module_has_submodule
from django.views.generic import RedirectView

from keywatch import health
from keywatch.access import first_admin, login
from keywatch.api import api

for app in reversed(list(apps.get_app_configs())):
    if not app.name.startswith(("keywatch", "django")) and module_has_submodule(app.module, "api"):
        api.add_router("", f"{app.name}.api.router")
api.add_router("", "keywatch.access.api.router")
api.add_router("", "keywatch.audit.api.router")


def _on_first_use(view: str) -> Callable[[HttpRequest], HttpResponse]:
    """For a view whose libraries would take memory in every web process."""
    return lambda request: import_string(view)(request)


urlpatterns = [
    path("healthz", health.page),
    path("metrics", import_string(settings.KEYWATCH_METRICS_PAGE)),
    path("api/v1/", api.urls),
    path("setup/<str:token>/", first_admin.page, name="first-admin"),
    path("openid/start/", _on_first_use("keywatch.access.openid.flow.start"), name="openid-start"),
    path("openid/callback/", _on_first_use("keywatch.access.openid.flow.callback"), name="openid-callback"),
    # These two stand in front of Django's own, which neither throttle nor audit.
    path("admin/login/", login.Login.as_view()),
    path("admin/password_change/", admin.site.admin_view(login.change_password)),
    # Django's short cut to any row's page asks for no permission.
    path("admin/r/<path:rest>", lambda request, rest: HttpResponseNotFound()),
    path("admin/", admin.site.urls),
    re_path("^$", RedirectView.as_view(pattern_name="admin:index")),
]
