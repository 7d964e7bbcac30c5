from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.forms import AdminUserCreationForm
from django.contrib.auth.models import Group, User
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse

from keywatch.access.accounts import issue_token
from keywatch.access.models import ApiToken, Membership, Role, Team
from keywatch.access.permissions import user_of, visible
from keywatch.pages import SeenValuesFilter, TeamAdmin, posted, route

admin.site.unregister([User, Group])


class NewUserForm(AdminUserCreationForm):
    team = forms.ModelChoiceField(Team.objects.all(), empty_label=None)
    role = forms.TypedChoiceField(choices=Role.choices, coerce=int)


@admin.register(User)
class UserAdmin(TeamAdmin, auth_admin.UserAdmin):
    """For site admins: a user spans teams, so a team's admin must not be able to reset the password."""

    menu = ("Set up", 60)
    edit_role = Role.ADMIN
    list_display = ["username", "roles", "is_active", "last_login"]
    list_filter = ["is_active"]
    add_form = NewUserForm
    add_fieldsets = [(None, {"fields": ["username", "team", "role", "usable_password", "password1", "password2"]})]
    fieldsets = [(None, {"fields": ["username", "password", "email", "is_active", "is_superuser"]})]

    def has_view_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return user_of(request).is_superuser

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        """Requests and approvals name their people. Deactivate a user instead."""
        return False

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).prefetch_related("memberships__team")

    def save_model(self, request: HttpRequest, obj: Any, form: forms.BaseForm, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if not change:
            Membership.objects.create(user=obj, team=form.cleaned_data["team"], role=form.cleaned_data["role"])

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        if request.path.endswith("/password/"):
            self.audit(request, obj, "changed", ": password")
        return super().log_change(request, obj, message)

    def roles(self, user: User) -> str:
        held = [f"{each.get_role_display()} of {each.team}" for each in user.memberships.all()]
        return "Site admin" if user.is_superuser else ", ".join(held)


@admin.register(Team)
class TeamsAdmin(TeamAdmin):
    menu = ("Set up", 50)
    view_role = edit_role = Role.ADMIN

    def has_add_permission(self, request: HttpRequest) -> bool:
        return user_of(request).is_superuser


@admin.register(Membership)
class MembershipAdmin(TeamAdmin):
    menu = ("Set up", 70)
    view_role = edit_role = Role.ADMIN
    list_display = ["user", "team", "role"]
    list_filter = [("team", SeenValuesFilter), "role"]
    list_select_related = ["user", "team"]

    def audit(self, request: HttpRequest, obj: Model, verb: str, detail: str = "") -> None:
        """The label already says who holds what."""
        super().audit(request, obj, verb)


class NewTokenForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="What will use it. The token can do all that you can.")


@admin.register(ApiToken)
class ApiTokenAdmin(TeamAdmin):
    menu = ("Set up", 80)
    list_display = ["name", "user", "created_at"]
    list_select_related = ["user"]
    when_empty = "Add a token to call the REST API as yourself."

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        user = user_of(request)
        return ApiToken.objects.all() if user.is_superuser else ApiToken.objects.filter(user=user)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return visible(user_of(request), Team.objects.all()).exists()

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return True

    @route("add/")
    def issue(self, request: HttpRequest) -> HttpResponse:
        form, user = posted(NewTokenForm, request), user_of(request)
        if not form.is_valid():
            return self.page(request, "keywatch/form.html", "Add API token", form=form, submit="Create token")
        token = issue_token(user, form.cleaned_data["name"], actor=user)
        messages.success(request, "Copy the token now. It is not shown again.")
        return self.page(request, "keywatch/new_token.html", "Your API token", token=token)
