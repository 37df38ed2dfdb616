"""Imports point one way."""

import ast
import re

import pytest

from poly_pipeline.model.catalog import STORED
from poly_pipeline.settings import source_names
from poly_pipeline_tests.harness import PROJECT

PACKAGE = PROJECT / "poly_pipeline"
# Each layer may import those before it.
LAYERS = [
    *("base", "model", "settings", "store", "sources", "markets", "answers"),
    *(f"pipeline.{name}" for name in ("poly_data", "opening_positions", "imports", "derive", "run", "ingest")),
    *("pipeline.publishing", "pipeline.steps", "pipeline.runner", "pipeline.quality", "pipeline.follow"),
]
MAY_IMPORT = {
    **{name: set(LAYERS[:place]) for place, name in enumerate(LAYERS)},
    "answers": {"base", "model", "settings", "store", "markets"},
    "sandbox": {"base", "model"},
    "defs": {*LAYERS, "dagster"},
    "definitions": {"settings", "defs", "dagster"},
    "component": {"settings", "definitions", "dagster"},
    "explorer": set(LAYERS),
    "cli": {*LAYERS, "sandbox", "defs", "explorer"},
}


def imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for top, *rest in (f"{prefix}{alias.name}".split(".") for alias in node.names):
                if top.startswith("dagster"):
                    yield "dagster"
                elif top == "poly_pipeline":
                    yield ".".join(rest[:2]) if rest[0] == "pipeline" else rest[0]


def test_every_layer_has_a_rule():
    entries = [*PACKAGE.iterdir(), *PACKAGE.glob("pipeline/*")]
    named = [path.relative_to(PACKAGE).with_suffix("") for path in entries if not path.name.startswith(("__", "py."))]
    assert {".".join(path.parts) for path in named} == {"pipeline", *MAY_IMPORT}


@pytest.mark.parametrize("layer", sorted(MAY_IMPORT))
def test_a_layer_imports_only_those_below_it(layer):
    place = layer.replace(".", "/")
    files = [*PACKAGE.glob(f"{place}.py"), *PACKAGE.glob(f"{place}/**/*.py")]
    allowed = MAY_IMPORT[layer] | {layer}
    assert files
    assert [(path.name, found) for path in files for found in imported_layers(path) if found not in allowed] == []


def names_in(path):
    """Its identifiers, the modules that it imports from, and its strings other than prose."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        for field in ("id", "attr", "name", "arg", "module", "value"):
            if isinstance(text := getattr(node, field, None), str) and " " not in text:
                yield text.lower()


def test_the_store_knows_no_table_or_source_by_name():
    named = {*(table.name for table in STORED), *source_names(), "gamma", "subgraph", "fills"}
    pattern = re.compile(rf"(?<![a-z])({'|'.join(named)})(?![a-z])")
    assert any(map(pattern.search, names_in(PACKAGE / "store/format_1.py")))
    files = [path for path in PACKAGE.glob("store/*.py") if path.name != "format_1.py"]
    assert [(path.name, name) for path in files for name in names_in(path) if pattern.search(name)] == []


def test_format_1_is_known_to_one_module():
    importers = [path.name for path in PACKAGE.rglob("*.py") if "format_1" in names_in(path)]
    assert importers == ["formats.py"]
