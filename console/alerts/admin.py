from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from console.alerts import destinations
from console.alerts.events import message_of
from console.alerts.models import TEST, Delivery, Destination, Topic
from keywatch.access.models import Role
from keywatch.access.permissions import holds_anywhere, user_of, visible
from keywatch.notifications import CHANNELS
from keywatch.pages import SeenValuesFilter, TeamAdmin, route
from keywatch.refusals import Refusal
from keywatch.templatetags.keywatch import ago, badge

RECENT = 20


class _OwnDestinations(SeenValuesFilter):
    def field_choices(self, field: Any, request: HttpRequest, model_admin: admin.ModelAdmin) -> list[Any]:
        return list(visible(user_of(request), Destination.objects.all(), Role.ADMIN).values_list("pk", "name"))


class _OwnPages(TeamAdmin):
    view_role = Role.ADMIN

    def change_view(self, request: HttpRequest, object_id: str, *arguments: Any, **options: Any) -> HttpResponse:
        return redirect(f"admin:console_{self.opts.model_name}_detail", int(object_id) if object_id.isdecimal() else 0)

    @admin.display(description="State")
    def standing(self, row: Destination | Delivery) -> str:
        return badge(row.badge)


@admin.register(Destination)
class DestinationAdmin(_OwnPages):
    menu = ("Set up", 40)
    list_display = ["name", "standing", "service", "whose", "hears", "least_severity"]
    list_select_related = ["team"]
    change_list_template = "console/alerts/list.html"
    when_empty = "Nobody is told anything yet. Add a destination: e-mail, a chat channel, PagerDuty or a webhook."

    def badge(self, request: HttpRequest) -> int:
        return visible(
            user_of(request), Destination.objects.filter(enabled=True).exclude(problem=""), Role.ADMIN
        ).count()

    def has_add_permission(self, request: HttpRequest) -> bool:
        return holds_anywhere(user_of(request), Role.ADMIN)

    @admin.display(description="Team", ordering="team__name")
    def whose(self, row: Destination) -> str:
        return str(row.team or "Every team")

    @admin.display(description="Topics")
    def hears(self, row: Destination) -> str:
        return "All" if set(row.topics) == set(Topic) else ", ".join(row.topics).capitalize()

    @route("add/", Role.ADMIN)
    def create(self, request: HttpRequest) -> HttpResponse:
        blank = destinations.blank(request.GET.get("channel", "slack"))
        return self._form_page(request, blank, "Add a destination", channels=CHANNELS.values())

    @route("<int:pk>/edit/", Role.ADMIN)
    def edit(self, request: HttpRequest, row: Destination) -> HttpResponse:
        return self._form_page(request, row, f"Edit {row}")

    def _form_page(self, request: HttpRequest, row: Destination, title: str, **context: Any) -> HttpResponse:
        user = user_of(request)
        form = destinations.DestinationForm(request.POST or None, user=user, destination=row)
        if form.is_valid():
            try:
                saved = destinations.save(user, form)
            except Refusal as refusal:
                form.add_error(None, str(refusal))
            else:
                messages.success(request, "Saved. Send a test to see that it arrives." if form.endpoint else "Saved.")
                return redirect(saved)
        return self.page(request, "console/alerts/form.html", title, form=form, row=row, **context)

    @route("<int:pk>/", Role.ADMIN)
    def detail(self, request: HttpRequest, row: Destination) -> HttpResponse:
        is_testing = row.deliveries.filter(topic=TEST, state=Delivery.State.WAITING).exists()
        if "progress" in request.GET:
            return HttpResponse("Sending the test…") if is_testing else HttpResponse(status=204)
        context = {"row": row, "is_testing": is_testing, "deliveries": row.deliveries.defer("events")[:RECENT]}
        return self.page(request, "console/alerts/destination.html", str(row), **context)

    @route("<int:pk>/test/", Role.ADMIN, post_only=True)
    def test(self, request: HttpRequest, row: Destination) -> HttpResponse:
        destinations.send_test(user_of(request), row)
        return redirect(row)

    @route("<int:pk>/remove/", Role.ADMIN)
    def remove(self, request: HttpRequest, row: Destination) -> HttpResponse:
        if request.method != "POST":
            intro = "Its address, its secret and its delivery log are deleted with it."
            return self.page(request, "keywatch/form.html", f"Delete {row}", intro=intro, submit="Delete")
        destinations.delete(user_of(request), row)
        return redirect("admin:console_destination_changelist")


@admin.register(Delivery)
class DeliveryAdmin(_OwnPages):
    list_display = ["subject", "standing", "destination", "when", "attempts", "problem"]
    list_filter = ["state", "topic", ("destination", _OwnDestinations)]
    list_select_related = ["destination"]
    when_empty = "No alert has been sent yet."

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        return super().changelist_view(request, {"title": "Delivery log"})

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).defer("events")

    @admin.display(description="When", ordering="created_at")
    def when(self, row: Delivery) -> str:
        return ago(row.created_at)

    @route("<int:pk>/", Role.ADMIN)
    def detail(self, request: HttpRequest, row: Delivery) -> HttpResponse:
        return self.page(request, "console/alerts/delivery.html", str(row), row=row, alert=message_of(row))

    @route("<int:pk>/again/", Role.ADMIN, post_only=True)
    def again(self, request: HttpRequest, row: Delivery) -> HttpResponse:
        destinations.send_again(user_of(request), row)
        return redirect(row)
