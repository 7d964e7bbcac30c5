"""The one-time link that creates the first admin. It stops working once there is a site admin."""

from django.contrib import admin
from django.contrib.auth import login
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import User
from django.core import signing
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from keywatch.access.accounts import add_user
from keywatch.access.models import Role, Team

VALID_SECONDS = 86400
_SALT = "first-admin"


def is_needed() -> bool:
    return not User.objects.filter(is_superuser=True).exists()


def link() -> str:
    return reverse("first-admin", args=[signing.dumps("setup", salt=_SALT)])


@transaction.atomic
def page(request: HttpRequest, token: str) -> HttpResponse:
    try:
        signing.loads(token, salt=_SALT, max_age=VALID_SECONDS)
    except signing.BadSignature:
        raise Http404 from None
    # The row lock makes two people who hold the link take turns, so only one of them gets in.
    Team.objects.select_for_update().get(pk=Team.named().pk)
    if not is_needed():
        raise Http404
    form: UserCreationForm = UserCreationForm(request.POST or None)
    if form.is_valid():
        data = form.cleaned_data
        login(request, add_user(data["username"], Role.ADMIN, password=data["password1"]))
        return redirect("admin:index")
    context = {**admin.site.each_context(request), "title": "Create the first admin", "form": form}
    return render(request, "keywatch/first_admin.html", context)
