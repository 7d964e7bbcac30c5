from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client

from keywatch.access.tokens import issue_token
from tests.scans.rdb.files import by_hand, text


def upload(user, instance, *contents):
    files = [SimpleUploadedFile(f"shard-{number}.rdb", data) for number, data in enumerate(contents)]
    headers = {"Authorization": f"Bearer {issue_token(user, 'test')}"}
    return Client().post(f"/api/v1/instances/{instance.pk}/snapshots", {"files": files}, headers=headers)


def snapshot(saved_at, **sizes):
    """Strings of these sizes, saved at that time."""
    date = b"\xfa" + text(b"ctime") + text(b"%d" % saved_at.timestamp())
    return by_hand(date, *(b"\0" + text(name.encode()) + text(b"v" * size) for name, size in sizes.items()))
