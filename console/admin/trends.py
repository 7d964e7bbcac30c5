"""An instance's trends, and the comparison of two scans."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils import timezone

from console import charts, compare, listings
from console.admin.frame import ConsoleAdmin, Filters, choice_field, id_field, instance_choices, paged
from console.models import InstanceTrend
from console.trends import stories
from keywatch import units
from keywatch.access.permissions import user_of, visible
from keywatch.pages import route
from keywatch.refusals import Refusal
from scans.charts import of_patterns
from scans.models import Instance, Scan

PATTERNS_PER_PAGE, LISTED, MOST_NODES, MOST_SCANS_OFFERED = 20, 5, 2, 200


class TrendFilters(Filters):
    days = forms.IntegerField(min_value=1, max_value=36_500)
    order = choice_field(["size", "growth"])


class Sides(Filters):
    """Each side is a scan, or an instance, which stands for its last whole scan."""

    before, after, before_instance, after_instance = id_field(), id_field(), id_field(), id_field()


@admin.register(InstanceTrend)
class TrendAdmin(ConsoleAdmin):
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect("admin:console_outlook_changelist")

    @route("<int:instance_id>/")
    def trends(self, request: HttpRequest, instance_id: int) -> HttpResponse:
        user, filters, instance = user_of(request), TrendFilters(request), _instance(request, instance_id)
        days, whole = filters.given.get("days"), stories.of_instance(instance)
        story = whole.last(days)
        nodes = [node.last(days) for node in stories.of_memory(instance, whole)[:MOST_NODES]]
        current = listings.pattern_trends(user, instance=instance.pk)
        tiles = list(current.prefetch_related(None).values("pattern", "bytes", "keys"))
        ordered = listings.pattern_trends(user, instance=instance.pk, order=filters.given.get("order", "size"))
        page = paged(request, ordered, PATTERNS_PER_PAGE)
        return self.page(
            request,
            "console/trends.html",
            instance.name,
            instance=instance,
            tab="trends",
            filters=filters,
            spans=[(30, "30 days"), (90, "90 days"), (365, "1 year"), (None, "All")],
            last=whole.points[-1] if whole.points else None,
            story=story,
            sizes=charts.trend(story),
            amounts=charts.trend(story, "amount"),
            nodes=[(node, chart) for node in nodes if (chart := charts.trend(node, name="Daily peak"))],
            treemap=of_patterns(instance, tiles) if tiles else None,
            page=page,
            patterns=[{"pattern": trend.pattern, "trend": trend} for trend in page],
            growing=listings.growing_keys(user, instance=instance.pk)[:LISTED],
            nearing=listings.nearing(user, instance=instance.pk)[:LISTED],
        )

    @route("compare/")
    def compare(self, request: HttpRequest) -> HttpResponse:
        sides = Sides(request)
        if sides.errors:
            raise Http404
        after_instance, after = _side(request, sides.given.get("after_instance"), sides.given.get("after"))
        before_instance, before = _side(request, sides.given.get("before_instance"), sides.given.get("before"))
        if request.GET.get("before_instance") == "" and before_instance != after_instance:
            # "The same instance", with a scan left over from the one that was chosen before.
            before_instance, before = None, None
        is_chosen = before is not None and before.pk == sides.given.get("before")
        if after and not is_chosen and before_instance in (None, after_instance):
            before_instance, before = after_instance, compare.previous(after)
        context: dict[str, Any] = {
            "instances": instance_choices(request),
            "sides": [_offer("before", before_instance, before), _offer("after", after_instance, after)],
        }
        if before_instance == after_instance:
            context["sides"][0]["chosen"] = None
        if before and after:
            try:
                context["comparison"] = compare.Comparison(before, after)
                context["chart"] = charts.differences(context["comparison"])
            except Refusal as refusal:
                context["refusal"] = str(refusal)
        return self.page(request, "console/compare.html", "Compare scans", **context)


def _instance(request: HttpRequest, pk: int) -> Instance:
    return get_object_or_404(visible(user_of(request), Instance.objects.select_related("environment", "team")), pk=pk)


def _side(request: HttpRequest, instance_id: int | None, scan_id: int | None) -> tuple[Instance | None, Scan | None]:
    """The form sends both. Where they disagree, it is the instance that was just chosen."""
    scan = get_object_or_404(visible(user_of(request), Scan.objects.all()), pk=scan_id) if scan_id else None
    if instance_id and (scan is None or scan.instance_id != instance_id):
        instance = _instance(request, instance_id)
        return instance, compare.latest(instance)
    return scan.instance if scan else None, scan


def _offer(name: str, instance: Instance | None, chosen: Scan | None) -> dict[str, Any]:
    scans = list(compare.with_results(instance)[:MOST_SCANS_OFFERED]) if instance else []
    scans += [chosen] if chosen and chosen not in scans else []
    labels = [(scan.pk, _label(scan)) for scan in scans]
    return {"name": name, "instance": instance, "chosen": instance and instance.pk, "scan": chosen, "scans": labels}


def _label(scan: Scan) -> str:
    remarks = ["RDB"] * scan.from_files + ["partial"] * scan.is_partial + ["incomplete"] * bool(scan.gaps)
    return " · ".join(
        [f"{timezone.localtime(scan.as_of or scan.created_at):%Y-%m-%d %H:%M}", units.size(scan.bytes), *remarks]
    )
