"""Finding the definitions in a package by importing its modules, so that no list of them need be kept."""

import importlib
import pkgutil
from typing import TypeVar

T = TypeVar("T")


def declared_in(package: str, kind: type[T]) -> tuple[T, ...]:
    """Return every instance of `kind` that is a global of a module in `package`, each once."""
    names = sorted(module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__))
    modules = [importlib.import_module(f"{package}.{name}") for name in names]
    return tuple(dict.fromkeys(each for module in modules for each in vars(module).values() if isinstance(each, kind)))
