"""Every name that users rely on. `python names.py > names.json` wrote the release's, in a checkout of 7055c17."""

import inspect
import json
import tempfile
from pathlib import Path

from poly_pipeline import Reader
from poly_pipeline.cli.main import main
from poly_pipeline.definitions import defs
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.settings import Settings
from poly_pipeline_tests.builders import busy_world
from poly_pipeline_tests.harness import CSV_FILES, Rig

CALLS = ("markets", "fills", "trades", "candles", "volume", "positions")


def _commands():
    for name, command in main.commands.items():
        yield from (f"command {name} {flag}" for option in command.params for flag in option.opts)


def _config(kind, path):
    yield f"config {path}"
    for name, field in getattr(kind, "fields", {}).items():
        yield from _config(field.config_type, f"{path}.{name}")


def _dagster():
    repository = defs.get_repository_def()
    yield from (f"asset {key.to_user_string()}" for key in repository.asset_graph.get_all_asset_keys())
    yield from (f"check {key.to_user_string()}" for key in repository.asset_graph.asset_check_keys)
    yield from (f"automation {each.name}" for each in (*repository.sensor_defs, *repository.schedule_defs))
    sections = repository.get_job("update").run_config_schema.config_type.fields
    for name in ("pipeline", "goldsky", "io_manager"):
        yield from _config(sections["resources"].config_type.fields[name].config_type, f"resources.{name}")
    lookups = sections["ops"].config_type.fields["missing_markets"].config_type.fields["config"]
    yield from _config(lookups.config_type, "ops.missing_markets.config")


def _reader(reader):
    for call in ("__init__", "connect", *CALLS):
        for place, argument in enumerate(inspect.signature(getattr(reader, call)).parameters.values()):
            where = "by name" if argument.kind == argument.KEYWORD_ONLY else place
            yield f"Reader.{call} takes {argument.name}={argument.default!r} {where}"
    for call in CALLS:
        yield from (f"Reader.{call} gives {name} {kind}" for name, kind in getattr(reader, call)().dtypes.items())
    columns = "SELECT table_name, column_name, ordinal_position, data_type FROM information_schema.columns"
    yield from ("view {} {} {} {}".format(*row) for row in reader.connect().sql(columns).fetchall())


def _json(value, path):
    yield f"{path} {type(value).__name__}"
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from _json(inner, f"{path}.{key}")


def public_names():
    with Sandbox(busy_world(matches=40)) as sandbox, tempfile.TemporaryDirectory() as scratch:
        rig = Rig(sandbox, Path(scratch, "data"), {"start": sandbox.world.start}).run()
        names = [*_reader(Reader(rig.folder)), *_json(json.loads(rig.cli("status", "--json").stdout), "status")]
        names += [f"file {name} {(rig.folder / name).read_text('utf-8').splitlines()[0]}" for name in CSV_FILES]
    settings = [f"setting {name}={field.default}" for name, field in Settings.model_fields.items()]
    return sorted({*names, *settings, *_commands(), *_dagster()})


if __name__ == "__main__":
    print(json.dumps(public_names(), indent=0))
