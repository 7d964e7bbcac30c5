"""Every setting comes from a KEYWATCH_* variable; docs/settings.md lists them."""

from importlib.resources import files
from pathlib import Path

import environ
from django.conf import global_settings
from django.core.exceptions import ImproperlyConfigured

from keywatch import home, units
from keywatch.keyring import Keyring

env = environ.Env()
_package = Path(__file__).parent
# A wheel carries templates and static files inside the package; a checkout has them beside it.
_assets = _package if (_package / "templates").is_dir() else _package.parent

DEBUG = False
SECRET_KEY = env.str("KEYWATCH_SECRET_KEY", "") or home.secret("secret-key")
KEYWATCH_KEYRING = Keyring(env.list("KEYWATCH_ENCRYPTION_KEYS", default=[]) or home.secret("encryption-keys").split())
KEYWATCH_REDIS_URL = env.str("KEYWATCH_REDIS_URL", "")
KEYWATCH_ALLOW_SELF_APPROVAL = env.bool("KEYWATCH_ALLOW_SELF_APPROVAL", False)
KEYWATCH_LEASE_SECONDS = env.float("KEYWATCH_LEASE_SECONDS", 10.0)

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *env.list("KEYWATCH_ALLOWED_HOSTS", default=[])]
CSRF_TRUSTED_ORIGINS = [f"https://{host}" for host in env.list("KEYWATCH_ALLOWED_HOSTS", default=[])]
TIME_ZONE = env.str("KEYWATCH_TIME_ZONE", "UTC")
USE_I18N = False

INSTALLED_APPS = [
    "console",
    "remediation",
    "scans",
    "keywatch",
    "keywatch.apps.AdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.contrib.humanize",
    "ninja",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "keywatch.middleware.content_security_policy",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "keywatch.urls"
KEYWATCH_HOME_PAGE = "console.home.page"
LOGIN_URL = "admin:login"
LOGIN_REDIRECT_URL = "admin:index"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [_assets / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
            "builtins": [
                "django.contrib.humanize.templatetags.humanize",
                "django.templatetags.static",
                "keywatch.templatetags.keywatch",
            ],
        },
    }
]

STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static", ("plotly", str(files("plotly") / "package_data"))]
WHITENOISE_USE_FINDERS = True
WHITENOISE_MAX_AGE = 3600
STORAGES = {
    "default": {
        "BACKEND": "django.core.files.storage.FileSystemStorage",
        "OPTIONS": {
            "location": env.str("KEYWATCH_BACKUP_DIR", "") or home.folder("backups"),
            "file_permissions_mode": 0o600,
            "directory_permissions_mode": 0o700,
        },
    },
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}

# One folder for both, so that storing an upload is a rename and one sweep finds all that is left over.
KEYWATCH_UPLOAD_DIR = FILE_UPLOAD_TEMP_DIR = env.str("KEYWATCH_UPLOAD_DIR", "") or str(home.folder("uploads"))
KEYWATCH_UPLOAD_LIMIT = units.parse_size(env.str("KEYWATCH_UPLOAD_LIMIT", "4 GiB"))
FILE_UPLOAD_HANDLERS = ["scans.snapshots.uploads.SizeLimit", *global_settings.FILE_UPLOAD_HANDLERS]
DATA_UPLOAD_MAX_NUMBER_FILES = 500
_sources = (entry.partition("=") for entry in env.list("KEYWATCH_RDB_SOURCES", default=[]))
KEYWATCH_RDB_SOURCES = {name.strip(): place.strip() for name, _, place in _sources}
if not all(place.startswith(("/", "s3://")) for place in KEYWATCH_RDB_SOURCES.values()):
    raise ImproperlyConfigured("Write each of KEYWATCH_RDB_SOURCES as NAME=/FOLDER or NAME=s3://BUCKET/PREFIX.")

if env.str("KEYWATCH_DATABASE_URL", ""):
    DATABASES = {"default": {**env.db("KEYWATCH_DATABASE_URL"), "CONN_MAX_AGE": 60, "CONN_HEALTH_CHECKS": True}}
else:
    DATABASES = {
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": home.folder() / "keywatch.sqlite3",
            "CONN_MAX_AGE": 60,
            "OPTIONS": {
                # A transaction that upgrades from reading to writing fails at once instead of waiting its turn.
                "transaction_mode": "IMMEDIATE",
                "timeout": 30,
                "init_command": "PRAGMA journal_mode=WAL",
            },
        }
    }

if KEYWATCH_REDIS_URL:
    CELERY_BROKER_URL = KEYWATCH_REDIS_URL
    CACHES = {"default": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": KEYWATCH_REDIS_URL}}
else:
    CELERY_BROKER_URL = "filesystem://localhost"
    CELERY_BROKER_TRANSPORT = "keywatch.jobs.file_broker:Transport"
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "data_folder_in": str(home.folder("broker")),
        "data_folder_out": str(home.folder("broker")),
        "control_folder": str(home.folder("broker")),
        "polling_interval": 0.05,
    }
    CACHES = {
        "default": {
            "BACKEND": "django.core.cache.backends.filebased.FileBasedCache",
            "LOCATION": str(home.folder("cache")),
        }
    }
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_BEAT_SCHEDULER = "celery.beat:Scheduler"

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": env.str("KEYWATCH_LOG_LEVEL", "WARNING").upper()},
    "loggers": {"django.request": {"level": "ERROR"}},
}

NINJA_PAGINATION_PER_PAGE = 1000
NINJA_PAGINATION_MAX_LIMIT = 10_000
