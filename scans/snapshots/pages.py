"""An instance's "RDB files" tab."""

from django.forms import model_to_dict
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect

from keywatch.access.models import Role
from keywatch.access.permissions import user_of
from keywatch.pages import TeamAdmin, posted, route
from keywatch.refusals import Refusal
from scans.models import Instance, PickUp
from scans.snapshots import pick_ups, stores, uploads

MOST_ROWS = 20


class SnapshotPages(TeamAdmin):
    @route("<int:pk>/snapshots/")
    def snapshots(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        pick_up = PickUp.objects.filter(instance=instance).first()
        return self.page(
            request,
            "scans/snapshots/tab.html",
            instance.name,
            instance=instance,
            tab="snapshots",
            scans=instance.scans.filter(from_files=True).defer("report").prefetch_related("files")[:MOST_ROWS],
            limit=uploads.most_bytes(),
            too_large=uploads.too_large(),
            pick_up=pick_up,
            is_looking=pick_up and pick_ups.is_looking(pick_up),
            has_sources=bool(stores.source_names()),
        )

    @route("<int:pk>/snapshots/upload/", Role.DBA, post_only=True)
    def upload_snapshot(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        """Answers the page's script, which shows the upload's progress."""
        try:
            return JsonResponse({"url": uploads.receive(user_of(request), instance, request).get_absolute_url()})
        except Refusal as refusal:
            return JsonResponse({"detail": str(refusal)}, status=refusal.status)

    @route("<int:pk>/snapshots/pick-up/", Role.ADMIN)
    def edit_pick_up(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        pick_ups.require_site_admin(user_of(request))
        current = PickUp.objects.filter(instance=instance).first()
        form = posted(pick_ups.PickUpForm, request, initial=current and model_to_dict(current))
        if not form.is_valid():
            return self.page(request, "keywatch/form.html", f"Pick up backups of {instance}", form=form, submit="Save")
        pick_ups.save(user_of(request), instance, form)
        return _to_tab(instance)

    @route("<int:pk>/snapshots/pick-up/remove/", Role.ADMIN, post_only=True)
    def remove_pick_up(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        pick_ups.remove(user_of(request), instance)
        return _to_tab(instance)

    @route("<int:pk>/snapshots/pick-up/now/", Role.DBA, post_only=True)
    def pick_up_now(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        pick_ups.look_now(user_of(request), instance)
        return _to_tab(instance)

    @route("<int:pk>/snapshots/pick-up/progress/")
    def pick_up_progress(self, request: HttpRequest, instance: Instance) -> HttpResponse:
        pick_up = PickUp.objects.filter(instance=instance).first()
        return (
            HttpResponse("Looking for files…") if pick_up and pick_ups.is_looking(pick_up) else HttpResponse(status=204)
        )


def _to_tab(instance: Instance) -> HttpResponse:
    return redirect("admin:scans_instance_snapshots", instance.pk)
