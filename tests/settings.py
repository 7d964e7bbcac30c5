import atexit
import os
import shutil
import tempfile

for name in [name for name in os.environ if name.startswith("KEYWATCH_")]:
    del os.environ[name]
os.environ["KEYWATCH_HOME"] = _home = tempfile.mkdtemp(prefix="keywatch-test-")
atexit.register(shutil.rmtree, _home, ignore_errors=True)

from keywatch.settings import *  # noqa: E402, F403
from keywatch.settings import DATABASES  # noqa: E402

# A file, so that threads see one database and wait for each other as they do in production.
DATABASES["default"]["TEST"] = {"NAME": os.path.join(_home, "test.sqlite3")}
DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"  # type: ignore[index]
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
