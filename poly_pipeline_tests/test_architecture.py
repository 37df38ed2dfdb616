"""Imports point one way."""

import ast

import pytest

from poly_pipeline_tests.harness import PROJECT

PACKAGE = PROJECT / "poly_pipeline"
GROUND = {"errors", "spans", "progress", "read_ahead", "settings"}
MAY_IMPORT = {
    "polymarket": set(),
    "sources": {"polymarket"},
    "store": {"polymarket"},
    "sandbox": {"polymarket"},
    "sync": {"polymarket", "sources", "store"},
    "query": {"polymarket", "store"},
    "defs": {"polymarket", "sources", "store", "sync", "dagster"},
    "definitions": {"defs", "dagster"},
    "cli": {"polymarket", "store", "sync", "query", "sandbox", "definitions", "dagster"},
    **{name: set() for name in GROUND},
}


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for top, *rest in (f"{prefix}{alias.name}".split(".") for alias in node.names):
                if top.startswith("dagster"):
                    yield "dagster"
                elif top == "poly_pipeline":
                    yield rest[0]


def test_every_layer_has_a_rule():
    assert {path.stem for path in PACKAGE.iterdir() if not path.name.startswith(("__", "py."))} == MAY_IMPORT.keys()


@pytest.mark.parametrize("layer", sorted(MAY_IMPORT))
def test_a_layer_imports_only_those_below_it(layer):
    files = [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/*.py")]
    allowed = MAY_IMPORT[layer] | GROUND | {layer}
    assert [(path.name, found) for path in files for found in imported_layers(path) if found not in allowed] == []
