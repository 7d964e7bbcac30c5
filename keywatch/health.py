from django.db import DatabaseError, connection
from django.http import HttpRequest, JsonResponse


def page(request: HttpRequest) -> JsonResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except DatabaseError:
        return JsonResponse({"ok": False, "detail": "The database cannot be reached."}, status=503)
    return JsonResponse({"ok": True})
