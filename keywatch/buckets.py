"""S3-compatible storage, named by a URL like s3://KEY:SECRET@BUCKET/PREFIX?endpoint_url=https://host."""

from urllib.parse import parse_qsl, unquote, urlsplit

from botocore.config import Config
from django.core.exceptions import ImproperlyConfigured
from storages.backends.s3 import S3Storage

OPTIONS = ("endpoint_url", "region_name", "addressing_style")


class Bucket(S3Storage):  # type: ignore[misc]
    """With no key in the URL, boto3 finds one in its usual places."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query))
        if unknown := options.keys() - set(OPTIONS):
            raise ImproperlyConfigured(f"has the option {min(unknown)}. It may have {', '.join(OPTIONS)}.")
        if parts.username:
            options |= {"access_key": unquote(parts.username), "secret_key": unquote(parts.password or "")}
        # By default boto3 waits five minutes in all, and a key would sit in its tombstone meanwhile.
        config = Config(
            connect_timeout=5,
            read_timeout=20,
            retries={"total_max_attempts": 3},
            s3={"addressing_style": options.pop("addressing_style", None)},
        )
        super().__init__(bucket_name=parts.hostname, location=parts.path.strip("/"), client_config=config, **options)
