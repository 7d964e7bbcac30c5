"""Logging in with a password, and changing one's own."""

from typing import Any

from django.conf import settings
from django.contrib import admin, messages
from django.contrib.auth import update_session_auth_hash
from django.contrib.auth.forms import AuthenticationForm, PasswordChangeForm
from django.contrib.auth.views import LoginView
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from keywatch import proxies
from keywatch.access import accounts, throttling
from keywatch.access.permissions import user_of
from keywatch.audit.trail import record
from keywatch.refusals import TooFrequent

_THROTTLED = "throttled"


def _attempt(request: HttpRequest, name: str) -> throttling.Attempt:
    try:
        return throttling.Attempt(request, name)
    except TooFrequent as refusal:
        raise ValidationError(str(refusal), _THROTTLED) from None


class LoginForm(AuthenticationForm):
    def clean(self) -> dict[str, Any]:
        if self.errors or self.request is None:
            return self.cleaned_data
        attempt = _attempt(self.request, self.cleaned_data["username"])
        try:
            super().clean()
        except ValidationError:
            attempt.failed()
            raise
        attempt.succeeded()
        return self.cleaned_data


class Login(LoginView):
    template_name = "keywatch/login.html"
    authentication_form = LoginForm

    def get_context_data(self, **context: Any) -> dict[str, Any]:
        own = {
            "title": "Log in",
            "app_path": self.request.get_full_path(),
            "has_provider": settings.KEYWATCH_OIDC_ISSUER,
        }
        return {**super().get_context_data(**context), **admin.site.each_context(self.request), **own}

    def get(self, request: HttpRequest, *arguments: Any, **options: Any) -> HttpResponse:
        return redirect("admin:index") if request.user.is_authenticated else super().get(request)

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        response, user = super().form_valid(form), form.get_user()
        # A login by single sign-on that was begun and dropped has shortened the session.
        self.request.session.set_expiry(None)
        self.request.session.clear_expired()
        throttling.remember_browser(self.request, response, user.get_username())
        record(user, "user.logged_in", user, f"Logged in with a password from {proxies.client_network(self.request)}.")
        return response

    def form_invalid(self, form: AuthenticationForm) -> HttpResponse:
        status = TooFrequent.status if form.has_error("__all__", _THROTTLED) else 200
        return self.render_to_response(self.get_context_data(form=form), status=status)


class OwnPasswordForm(PasswordChangeForm):
    def __init__(self, data: Any, request: HttpRequest) -> None:
        super().__init__(user_of(request), data)
        self._request = request

    def clean_old_password(self) -> str:
        """A stolen session must not be a way to guess without limit."""
        attempt = _attempt(self._request, self.user.get_username())
        password = super().clean_old_password()
        attempt.succeeded()
        return password

    def clean(self) -> dict[str, Any]:
        super().clean()
        if not self.errors and self.cleaned_data["old_password"] == self.cleaned_data["new_password1"]:
            raise ValidationError("The new password must differ from the old one.")
        return self.cleaned_data


def change_password(request: HttpRequest) -> HttpResponse:
    user = user_of(request)
    form = OwnPasswordForm(request.POST if request.method == "POST" else None, request)
    if form.is_valid():
        accounts.set_password(user, user, form.cleaned_data["new_password1"])
        update_session_auth_hash(request, user)
        messages.success(request, "Your password is changed, and your other sessions have ended.")
        return redirect("admin:index")
    context = {**admin.site.each_context(request), "title": "Change password", "form": form}
    return render(request, "keywatch/form.html", context)
