"""What is given for a user, a role or a token, on a page or through the API."""

from typing import Any

from django import forms
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import User

from keywatch.access import accounts, tokens
from keywatch.access.models import Membership, Role, Scope, Team
from keywatch.access.permissions import visible


class UserByName(forms.CharField):
    """Typed, since a list to choose from would show other teams' people."""

    def clean(self, value: Any) -> Any:
        name = super().clean(value)
        user = User.objects.filter(username=name).first() or User.objects.filter(username__iexact=name).first()
        if name and user is None:
            raise forms.ValidationError(f"There is no user “{name[:150]}”. A site admin can create one.")
        return user


class NewUserForm(UserCreationForm):
    team = forms.ModelChoiceField(Team.objects.all(), empty_label=None)
    role = forms.TypedChoiceField(choices=Role.choices, coerce=lambda number: Role(int(number)))

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fields["password1"].required = self.fields["password2"].required = False
        self.fields["password1"].help_text = "A first one, which the user then changes. Empty for a service's account."

    def clean(self) -> dict[str, Any]:
        if self.cleaned_data.get("password1") != self.cleaned_data.get("password2"):
            raise forms.ValidationError("The passwords differ.")
        return self.cleaned_data


class RoleForm(forms.Form):
    user = UserByName(max_length=150)
    team = forms.ModelChoiceField(Team.objects.none(), empty_label=None)
    role = NewUserForm.declared_fields["role"]

    def __init__(self, *arguments: Any, actor: User, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._actor = actor
        self.fields["team"].queryset = visible(actor, Team.objects.all(), Role.ADMIN)  # type: ignore[attr-defined]

    def save(self) -> Membership:
        return accounts.set_role(self._actor, **self.cleaned_data)


class TokenForm(forms.Form):
    name = forms.CharField(max_length=100, help_text="What will use it.")
    scope = forms.ChoiceField(choices=Scope.choices, initial=Scope.READ, required=False)
    team = forms.ModelChoiceField(Team.objects.none(), required=False, empty_label="All of its user's teams")
    days = forms.IntegerField(
        label="Days until it expires",
        min_value=1,
        max_value=tokens.MOST_DAYS,
        initial=tokens.USUAL_DAYS,
        required=False,
    )
    user = UserByName(label="For another user", required=False, max_length=150, help_text="Empty for yourself.")

    def __init__(self, *arguments: Any, actor: User, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._actor = actor
        self.fields["team"].queryset = visible(actor, Team.objects.all())  # type: ignore[attr-defined]
        if not actor.is_superuser:
            self.fields["user"].widget = forms.HiddenInput()

    def save(self) -> str:
        given = self.cleaned_data
        scope, days = Scope(given["scope"] or Scope.READ), given["days"] or tokens.USUAL_DAYS
        return tokens.issue_token(given["user"] or self._actor, given["name"], self._actor, scope, days, given["team"])
