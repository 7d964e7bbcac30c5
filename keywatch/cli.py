"""The `keywatch` command."""

import os
import sys
from importlib import import_module

# These run without Django: `scan` needs no database, and `serve` only looks after other processes.
STANDALONE_COMMANDS = {"scan": "scans.command", "serve": "keywatch.serve"}

USAGE = """\
usage: keywatch COMMAND [--help]

  serve        run the pages, the API, the workers and the scheduler
  scan URL     find the big keys of a server, with no set-up
  user add     create a user, and an API token if asked

Django's own commands work too; `keywatch help` lists them."""


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "keywatch.settings")
    # NumPy would start a BLAS thread per core, and nothing here uses them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    command, *arguments = sys.argv[1:] or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
    elif command in STANDALONE_COMMANDS:
        sys.exit(import_module(STANDALONE_COMMANDS[command]).main(arguments))
    else:
        from django.core.management import execute_from_command_line

        execute_from_command_line(["keywatch", command, *arguments])
