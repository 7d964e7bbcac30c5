import os
import pkgutil
import platform
import subprocess
import sys
from importlib import import_module

import bench
from lab.programs import redis_program

version = subprocess.check_output([str(redis_program()), "--version"], text=True).split(" sha=")[0]
print(f"{version}, Python {platform.python_version()}, {os.cpu_count()} cores\n")
print("| What | Measured | Target | |\n|---|---|---|---|")
for name in sys.argv[1:] or [module.name for module in pkgutil.iter_modules(bench.__path__) if module.name[0] != "_"]:
    module, _, function = name.partition(".")
    if run := getattr(import_module(f"bench.{module}"), function or "run", None):
        run()
