from django.apps import apps
from django.contrib import admin
from django.db import DatabaseError, connection
from django.http import HttpRequest, JsonResponse
from django.urls import path, re_path
from django.utils.module_loading import module_has_submodule
from django.views.generic import RedirectView

from keywatch.access import first_admin
from keywatch.api import api

for app in reversed(list(apps.get_app_configs())):
    if not app.name.startswith(("keywatch", "django")) and module_has_submodule(app.module, "api"):
        api.add_router("", f"{app.name}.api.router")


def health(request: HttpRequest) -> JsonResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except DatabaseError:
        return JsonResponse({"ok": False, "detail": "The database cannot be reached."}, status=503)
    return JsonResponse({"ok": True})


urlpatterns = [
    path("healthz", health),
    path("api/v1/", api.urls),
    path("setup/<str:token>/", first_admin.page, name="first-admin"),
    path("admin/", admin.site.urls),
    re_path("^$", RedirectView.as_view(pattern_name="admin:index")),
]
