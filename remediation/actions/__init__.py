"""The remedies. A module here with a class that sets `name` is one, with no other step needed."""

import pkgutil
from functools import cache
from importlib import import_module

from remediation.actions.base import Action


@cache
def catalogue() -> dict[str, type[Action]]:
    modules = [import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    found = [each for each in classes if issubclass(each, Action) and "name" in vars(each)]
    return {action.name: action for action in sorted(found, key=lambda action: action.rank)}
