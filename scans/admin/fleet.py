"""Pages that change many instances at once: the CSV import, and editing in bulk."""

import zlib
from base64 import b64decode, b64encode
from collections import Counter
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from keywatch import units
from keywatch.access.models import Role
from keywatch.access.permissions import user_of, visible
from keywatch.keyring import CannotDecrypt
from keywatch.pages import TeamAdmin, route
from keywatch.refusals import Refusal
from scans.fleet import bulk, importing, sheet
from scans.fleet.settings_form import SCHEDULE_FIELDS, THRESHOLD_FIELDS, SettingsForm
from scans.models import Credential, Environment

UNCHANGED = "Leave as it is"
INHERIT = "inherit"
_NONE = Credential.objects.none()


class BulkForm(forms.Form):
    environment = forms.ModelChoiceField(Environment.objects.all(), required=False, empty_label=UNCHANGED)
    scan_credential = forms.ModelChoiceField(_NONE, label="Scan with", required=False, empty_label=UNCHANGED)
    remediation_credential = forms.ModelChoiceField(
        _NONE, label="Remediate with", required=False, empty_label=UNCHANGED
    )
    allow_remediation = forms.ChoiceField(required=False, choices=[("", UNCHANGED), ("true", "On"), ("false", "Off")])

    def __init__(self, data: Any, credentials: QuerySet) -> None:
        super().__init__(data)
        for name in ("scan_credential", "remediation_credential"):
            self.fields[name].queryset = credentials  # type: ignore[attr-defined]
        for name in [*SCHEDULE_FIELDS, *THRESHOLD_FIELDS]:
            own = SettingsForm.declared_fields[name]
            self.fields[name] = forms.CharField(required=False, label=own.label, help_text=own.help_text)

    def changes(self) -> dict[str, Any]:
        given = {name: getattr(value, "pk", value) for name, value in self.cleaned_data.items() if value}
        return {name: "" if str(value).lower() == INHERIT else value for name, value in given.items()}


class FleetPages(TeamAdmin):
    @route("import/", Role.ADMIN)
    def import_csv(self, request: HttpRequest) -> HttpResponse:
        context: dict[str, Any] = {"columns": ", ".join(sheet.COLUMNS)}
        user = user_of(request)
        # The file holds passwords, so it travels from the preview to the import encrypted, for this user only.
        keyring, purpose = settings.KEYWATCH_KEYRING, b"import by %d" % user.pk
        try:
            if "sealed" in request.POST:
                data = zlib.decompress(keyring.open(b64decode(request.POST["sealed"]), purpose))
                kinds = Counter(outcome.kind for outcome in importing.run(user, sheet.read(data), save=True))
                done = f"{kinds['new']:,} new, {kinds['changed']:,} changed, {kinds['unchanged']:,} unchanged"
                messages.success(
                    request, f"Imported: {done}, {kinds['error']:,} skipped. Connections are being tested."
                )
                return redirect("admin:scans_instance_changelist")
            if upload := request.FILES.get("file"):
                data = upload.read(sheet.MOST_BYTES + 1)
                read = sheet.read(data)
                outcomes = sorted(importing.run(user, read, save=False), key=lambda outcome: outcome.kind != "error")
                kinds = Counter(outcome.kind for outcome in outcomes)
                context |= {"outcomes": outcomes, "kinds": dict(kinds), "ignored": read.ignored_columns}
                context |= {"to_import": kinds["new"] + kinds["changed"], "previewed": True}
                context["sealed"] = b64encode(keyring.seal(zlib.compress(data), purpose)).decode()
        except (ValueError, CannotDecrypt) as error:
            context["error"] = str(error)
        return self.page(request, "scans/instance/import.html", "Import instances", **context)

    @admin.action(description="Edit together", permissions=["change"])
    def edit_all(self, request: HttpRequest, instances: QuerySet) -> HttpResponse | None:
        user = user_of(request)
        credentials = visible(user, Credential.objects.filter(is_private=False), Role.ADMIN)
        form = BulkForm(request.POST if "apply" in request.POST else None, credentials)
        if form.is_valid():
            try:
                changed = bulk.edit(user, instances, form.changes())
            except Refusal as refusal:
                form.add_error(None, str(refusal))
            else:
                messages.success(request, f"Changed {units.count(changed, 'instance')}.")
                return None
        title = f"Edit {units.count(instances.count(), 'instance')}"
        chosen = request.POST.getlist("_selected_action")
        return self.page(request, "scans/instance/bulk_edit.html", title, form=form, chosen=chosen, inherit=INHERIT)
