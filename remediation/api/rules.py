"""Standing approvals, saved clean-ups, policies and the stop switch."""

from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.forms import model_to_dict
from django.http import HttpRequest
from django.shortcuts import get_object_or_404
from ninja import Body, Field, ModelSchema, Router, Schema, Status
from ninja.pagination import paginate

from keywatch.access.permissions import user_of, visible
from keywatch.api import find
from keywatch.refusals import Refusal
from remediation import cleanups, policies, standing, switch
from remediation.api.schemas import Id, RequestIn, Size, Strict, TextIn
from remediation.durations import Duration
from remediation.models import Cleanup, Policy, StandingApproval, Stop
from scans.models import Instance

router = Router(tags=["approval rules"])


class StandingIn(Strict):
    instances: list[Id] = Field(max_length=1000)
    patterns: list[str] = Field(max_length=100)
    actions: list[str]
    max_bytes: Size
    lasts: Duration
    reason: str


class StandingOut(Schema):
    id: int
    granted_by: str = Field(alias="granted_by.username")
    instances: list[int]
    patterns: list[str]
    actions: list[str]
    max_bytes: int
    used_bytes: int
    reason: str
    state: str
    expires_at: datetime

    @staticmethod
    def resolve_instances(row: StandingApproval) -> list[int]:
        return [instance.pk for instance in row.instances.all()]

    @staticmethod
    def resolve_patterns(row: StandingApproval) -> list[str]:
        return row.patterns.splitlines()


class CleanupIn(RequestIn):
    name: str
    schedule: str = Field(description="Five cron fields, in the instance's time zone.")


class CleanupOut(ModelSchema):
    class Meta:
        model = Cleanup
        fields = "__all__"


class PolicyOut(ModelSchema):
    environment: str = Field(alias="environment.name")

    class Meta:
        model = Policy
        fields = policies.PolicyForm.Meta.fields


@router.post("/standing-approvals", response={201: StandingOut}, summary="Grant a standing approval")
def grant(request: HttpRequest, body: StandingIn) -> Status[StandingApproval]:
    instances = [find(request, Instance.objects.all(), pk) for pk in body.instances]
    bounds = body.patterns, body.actions, body.max_bytes, body.lasts
    return Status(201, standing.grant(user_of(request), instances, *bounds, body.reason))


@router.get("/standing-approvals", response=list[StandingOut], summary="List standing approvals")
@paginate
def standing_approvals(request: HttpRequest) -> QuerySet:
    return visible(
        user_of(request), StandingApproval.objects.select_related("granted_by").prefetch_related("instances")
    )


@router.post("/standing-approvals/{int:pk}/revoke", response=StandingOut)
def revoke(request: HttpRequest, pk: int) -> StandingApproval:
    row = find(request, StandingApproval.objects.all(), pk)
    standing.revoke(user_of(request), row)
    return row


@router.post("/cleanups", response={201: CleanupOut}, summary="Save a clean-up that files a request on a schedule")
def save_cleanup(request: HttpRequest, body: CleanupIn) -> Status[Cleanup]:
    return Status(201, cleanups.save(user_of(request), body.draft(request), body.name, body.schedule))


@router.get("/cleanups", response=list[CleanupOut], summary="List saved clean-ups")
@paginate
def saved_cleanups(request: HttpRequest) -> QuerySet:
    return visible(user_of(request), Cleanup.objects.all())


@router.delete("/cleanups/{int:pk}", response={204: None}, summary="Delete a saved clean-up")
def delete_cleanup(request: HttpRequest, pk: int) -> Status[None]:
    cleanups.delete(user_of(request), find(request, Cleanup.objects.all(), pk))
    return Status(204, None)


@router.get("/policies", response=list[PolicyOut], summary="List each environment's policy")
@paginate
def every_policy(request: HttpRequest) -> QuerySet:
    return policies.every_policy()


@router.patch("/policies/{environment}", response=PolicyOut, summary="Change some fields of a policy")
def change_policy(request: HttpRequest, environment: str, changes: Body[dict[str, Any]]) -> Policy:
    policy = get_object_or_404(policies.every_policy(), environment__name__iexact=environment)
    if not changes.keys() <= set(policies.PolicyForm.Meta.fields):
        raise Refusal(f"A policy has these fields: {', '.join(policies.PolicyForm.Meta.fields)}.")
    return policies.save(user_of(request), policies.PolicyForm({**model_to_dict(policy), **changes}, instance=policy))


@router.get("/stop", summary="Read the stop switch")
def stop(request: HttpRequest) -> dict[str, Any]:
    pulled = Stop.objects.first()
    return {"stopped": pulled is not None, "status": str(pulled or "")}


@router.post("/stop", summary="Stop every remedy and undo in the fleet")
def pull(request: HttpRequest, body: TextIn) -> dict[str, Any]:
    switch.pull(user_of(request), body.reason)
    return stop(request)


@router.delete("/stop", summary="Let remedies run again")
def lift(request: HttpRequest) -> dict[str, Any]:
    switch.lift(user_of(request))
    return stop(request)
