"""The first page after login: what needs this user."""

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.today import Today
from keywatch.access.models import Role
from keywatch.access.permissions import holds_anywhere, user_of


def page(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    context = {"title": "Overview", "today": Today(user), "may_register": holds_anywhere(user, Role.ADMIN)}
    return render(request, "console/home.html", {**admin.site.each_context(request), **context})
