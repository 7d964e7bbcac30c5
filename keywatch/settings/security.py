"""Secrets, logins, and what browsers are told."""

import environ

from keywatch import home
from keywatch.keyring import Keyring

env = environ.Env()

DEBUG = False
SECRET_KEY = env.str("KEYWATCH_SECRET_KEY", "") or home.secret("secret-key")
KEYWATCH_KEYRING = Keyring(env.list("KEYWATCH_ENCRYPTION_KEYS", default=[]) or home.secret("encryption-keys").split())
KEYWATCH_ALLOW_SELF_APPROVAL = env.bool("KEYWATCH_ALLOW_SELF_APPROVAL", False)

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env.list("KEYWATCH_ALLOWED_HOSTS", default=[])]
CSRF_TRUSTED_ORIGINS = [f"https://{host}" for host in env.list("KEYWATCH_ALLOWED_HOSTS", default=[])]
LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
