"""Definitions are found, not listed."""

import importlib
import pkgutil
from typing import TypeVar

T = TypeVar("T")


def declared_in(package: str, kind: type[T]) -> tuple[T, ...]:
    """Every object of this kind at the top of a module of `package`, each once."""
    names = sorted(module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__))
    modules = [importlib.import_module(f"{package}.{name}") for name in names]
    return tuple(dict.fromkeys(each for module in modules for each in vars(module).values() if isinstance(each, kind)))
