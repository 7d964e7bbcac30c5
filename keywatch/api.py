"""The REST API's frame. Each app adds its calls as `router` in a module named `api`."""

from typing import Any, TypeVar

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.module_loading import import_string
from ninja import NinjaAPI
from ninja.security import HttpBearer

from keywatch.access.accounts import user_with_token
from keywatch.access.permissions import user_of, visible
from keywatch.refusals import Refusal

M = TypeVar("M", bound=Model)


class TokenAuth(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Any:
        user = user_with_token(token)
        if user:
            request.user = user
        return user


api = NinjaAPI(
    title="Keywatch",
    version="1",
    description="Send `Authorization: Bearer TOKEN`. Lists take `limit` and `offset`.",
    auth=TokenAuth(),
    urls_namespace="api",
    renderer=import_string(settings.KEYWATCH_API_RENDERER)(),
)


def find(request: HttpRequest, rows: QuerySet[M], pk: int) -> M:
    """Another team's row is as absent as one that never was."""
    row = visible(user_of(request), rows).filter(pk=pk).first()
    if row is None:
        raise Http404
    # The renderer masks key names by whose rows a reply is about.
    vars(request).setdefault("found_rows", []).append(row)
    return row


@api.exception_handler(Refusal)
def _refused(request: HttpRequest, refusal: Any) -> HttpResponse:
    return api.create_response(request, {"detail": str(refusal)}, status=refusal.status)


@api.exception_handler(ValidationError)
def _invalid(request: HttpRequest, error: Any) -> HttpResponse:
    return api.create_response(request, {"detail": " ".join(error.messages)}, status=400)
