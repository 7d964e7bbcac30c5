from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from keywatch.access.models import Role
from keywatch.access.permissions import holds, holds_anywhere, user_of, visible
from keywatch.fields import SizeField, TickList
from keywatch.pages import TeamAdmin, posted, route
from keywatch.templatetags.keywatch import ago, pill, size
from remediation import standing
from remediation.admin.forms import DurationField, attempt, text_area
from remediation.models import Remediation, StandingApproval
from remediation.models.approval import with_spending
from remediation.models.policy import PATTERNS_HELP
from scans.models import Instance

INTRO = (
    "A matching request from someone else runs at once, with a backup, and comes to the inbox for review afterwards."
)


class GrantForm(forms.Form):
    instances = forms.ModelMultipleChoiceField(Instance.objects.none(), widget=TickList)
    patterns = forms.CharField(widget=text_area(3, "key"), help_text=PATTERNS_HELP, max_length=10_000)
    actions = forms.MultipleChoiceField(
        choices=standing.grantable_actions().items(), widget=forms.CheckboxSelectMultiple
    )
    max_bytes = SizeField(label="At most", help_text="Over all requests together, like 2 GB.")
    lasts = DurationField(initial="7 days", help_text=f"At most {standing.LONGEST.days} days.")
    reason = forms.CharField(max_length=500)


@admin.register(StandingApproval)
class StandingApprovalAdmin(TeamAdmin):
    menu = ("Fix", 20)
    list_display = ["reason", "granted_by", "condition", "covers", "used", "ends"]
    list_select_related = ["granted_by"]
    when_empty = f"An approver can approve remedies in advance, for the hours when nobody is awake. {INTRO}"

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return with_spending(super().get_queryset(request))

    def has_add_permission(self, request: HttpRequest) -> bool:
        return holds_anywhere(user_of(request), Role.APPROVER)

    @admin.display(description="State")
    def condition(self, row: StandingApproval) -> str:
        return pill(row.state.capitalize(), "good" * (row.state == "active"))

    def covers(self, row: StandingApproval) -> str:
        return ", ".join(row.patterns.splitlines())

    def used(self, row: StandingApproval) -> str:
        return f"{size(row.used_bytes)} of {size(row.max_bytes)}"

    def ends(self, row: StandingApproval) -> str:
        return ago(row.revoked_at or row.expires_at)

    @route("add/", Role.APPROVER)
    def grant(self, request: HttpRequest) -> HttpResponse:
        form: Any = posted(GrantForm, request)
        form.fields["instances"].queryset = visible(user_of(request), Instance.objects.all(), Role.APPROVER)

        def grant() -> StandingApproval:
            given = form.cleaned_data
            bounds = given["patterns"].splitlines(), given["actions"], given["max_bytes"], given["lasts"]
            return standing.grant(user_of(request), list(given["instances"]), *bounds, given["reason"])

        if granted := attempt(form, grant):
            return redirect(granted)
        return self.page(
            request, "remediation/form.html", "Grant a standing approval", form=form, intro=INTRO, submit="Grant"
        )

    @route("<int:pk>/")
    def detail(self, request: HttpRequest, row: StandingApproval) -> HttpResponse:
        user = user_of(request)
        context = {
            "row": row,
            "actions": [standing.grantable_actions()[name] for name in row.actions],
            "requests": visible(user, Remediation.objects.filter(approvals__standing=row).distinct())[:100],
            "may_revoke": row.state == "active" and holds(user, Role.APPROVER, row),
        }
        return self.page(request, "remediation/standing.html", str(row), **context)

    @route("<int:pk>/revoke/", Role.APPROVER, post_only=True)
    def revoke(self, request: HttpRequest, row: StandingApproval) -> HttpResponse:
        standing.revoke(user_of(request), row)
        return redirect(row)
