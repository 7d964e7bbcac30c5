"""What the console's pages share: a list of their own in place of the admin's, filters from the URL, and paging."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.core.paginator import Page, Paginator
from django.http import HttpRequest
from django.urls import URLPattern

from keywatch.access.permissions import user_of, visible
from keywatch.pages import TeamAdmin
from scans.models import Instance

PER_PAGE = 50


class ConsoleAdmin(TeamAdmin):
    """Its rows are worked out by Keywatch, so it has no pages to add, change or delete one."""

    def get_urls(self) -> list[URLPattern]:
        stock = ("_add", "_change", "_delete", "_history")
        return [url for url in super().get_urls() if url.name and not url.name.endswith(stock)]


class Filters(forms.Form):
    """From the query string. A value that is wrong is named on the page, and filters nothing."""

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request.GET)
        for field in self.fields.values():
            field.required = False

    @property
    def given(self) -> dict[str, Any]:
        self.is_valid()
        return {name: value for name, value in self.cleaned_data.items() if value not in (None, "", False)}


def id_field() -> forms.IntegerField:
    return forms.IntegerField(min_value=1, max_value=2**62)


def choice_field(values: Iterable[str]) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[(value, value) for value in values])


def paged(request: HttpRequest, rows: Any, per_page: int = PER_PAGE) -> Page:
    return Paginator(rows, per_page).get_page(request.GET.get("page"))


def instance_choices(request: HttpRequest) -> list[tuple[int, str]]:
    return list(visible(user_of(request), Instance.objects.all()).values_list("pk", "name"))
