from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect

from keywatch.access.models import Role
from keywatch.access.permissions import holds, user_of, visible
from keywatch.audit.trail import history
from keywatch.pages import TeamAdmin, posted, route
from keywatch.templatetags.keywatch import ago
from remediation import cleanups
from remediation.admin.forms import attempt
from remediation.models import Cleanup, Remediation


class ScheduleForm(forms.Form):
    name = forms.CharField(max_length=100)
    schedule = forms.CharField(initial="0 3 * * 1", help_text="Five cron fields, or daily, weekly or monthly.")


@admin.register(Cleanup)
class CleanupAdmin(TeamAdmin):
    menu = ("Fix", 30)
    list_display = ["name", "instance", "pattern", "schedule", "next_request", "problem"]
    list_select_related = ["instance"]
    when_empty = "File a request for a pattern, then choose “Repeat on a schedule” on its page."

    def next_request(self, row: Cleanup) -> str:
        return ago(row.next_run_at) if row.next_run_at else "Never"

    @route("from/<int:source>/", Role.DBA)
    def repeat(self, request: HttpRequest, source: int) -> HttpResponse:
        user, form = user_of(request), posted(ScheduleForm, request)
        model = get_object_or_404(visible(user, Remediation.objects.all()), pk=source)
        draft = cleanups.draft_of(model, model.instance, model.reason)
        if saved := attempt(form, lambda: cleanups.save(user, draft, **form.cleaned_data)):
            return redirect(saved)
        intro = (
            f"Each time ({model.instance.zone}), the keys are listed afresh, and the request needs its own approval."
        )
        return self.page(request, "keywatch/form.html", "Repeat on a schedule", form=form, intro=intro, submit="Save")

    @route("<int:pk>/")
    def detail(self, request: HttpRequest, row: Cleanup) -> HttpResponse:
        effect = row.remedy.effect(f"the keys matching {row.pattern} {', '.join(row.criteria.phrases)}".strip())
        context = {"row": row, "effect": effect, "is_dba": holds(user_of(request), Role.DBA, row)}
        return self.page(request, "remediation/cleanup.html", str(row), events=history(row).reverse()[:20], **context)

    @route("<int:pk>/file/", Role.DBA, post_only=True)
    def file(self, request: HttpRequest, row: Cleanup) -> HttpResponse:
        return redirect(cleanups.file(user_of(request), row))

    @route("<int:pk>/remove/", Role.DBA, post_only=True)
    def remove(self, request: HttpRequest, row: Cleanup) -> HttpResponse:
        cleanups.delete(user_of(request), row)
        return redirect("admin:remediation_cleanup_changelist")
