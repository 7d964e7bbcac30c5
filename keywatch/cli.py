"""The `keywatch` command."""

import os
import sys
from importlib import import_module

from django.core.exceptions import ImproperlyConfigured

# These load only as much of Django as they need, and `scan` and `serve` none.
STANDALONE_COMMANDS = {
    "scan": "scans.command",
    "serve": "keywatch.serve",
    "web": "keywatch.deployment.web",
    "worker": "keywatch.deployment.worker",
    "beat": "keywatch.deployment.beat",
}

USAGE = """\
usage: keywatch COMMAND [--help]

  serve        run the pages, the API, the workers and the scheduler
  scan URL     find the big keys of a server, with no set-up
  user add     create a user, and an API token if asked

  web, worker, beat   the parts of `serve`, each by itself
  doctor              check the deployment, and name each fix
  backup, restore     Keywatch's own database, to and from a file

Django's own commands work too; `keywatch help` lists them."""


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "keywatch.settings")
    # NumPy would start a BLAS thread per core, and nothing here uses them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Once glibc has freed one large block, it keeps freed memory. Otherwise each batch faults its pages in anew.
    bytes(8 << 20)
    try:
        _run(*sys.argv[1:] or ["--help"])
    except ImproperlyConfigured as error:
        sys.exit(str(error))


def _run(command: str, *arguments: str) -> None:
    if command in ("-h", "--help"):
        print(USAGE)
    elif command in STANDALONE_COMMANDS:
        sys.exit(import_module(STANDALONE_COMMANDS[command]).main(list(arguments)))
    else:
        from django.core.management import execute_from_command_line

        execute_from_command_line(["keywatch", command, *arguments])
