"""The first page after login."""

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render


def page(request: HttpRequest) -> HttpResponse:
    return render(request, "keywatch/page.html", {**admin.site.each_context(request), "title": "Overview"})
