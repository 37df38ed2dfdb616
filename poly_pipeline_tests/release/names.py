"""The names that the program offers. names.json holds those of them that the user docs of 1b6d27f show.

`python names.py > names.json` wrote that file, in a checkout of 1b6d27f.
"""

import inspect
import json
import re
import tempfile
from pathlib import Path

import click

from poly_pipeline import Reader
from poly_pipeline.cli.main import main
from poly_pipeline.definitions import defs
from poly_pipeline.sandbox.server import Sandbox
from poly_pipeline.settings import Settings
from poly_pipeline_tests.builders import busy_world
from poly_pipeline_tests.harness import CSV_FILES, PROJECT, Rig

_CALLS_OF_ANY_FOLDER = ("markets", "fills", "trades", "candles", "volume", "positions", "pnl", "activity", "holders")
_CALLS_OF_A_WALLET = ("payments", "statement", "lots")

# Each function yields a name, and the word by which the docs would show it.


def _commands(group, path="command"):
    for name, command in group.commands.items():
        yield f"{path} {name}", name
        flags = (flag for option in command.params if isinstance(option, click.Option) for flag in option.opts)
        yield from ((f"{path} {name} {flag}", flag) for flag in flags)
        if isinstance(command, click.Group):
            yield from _commands(command, f"{path} {name}")


def _dagster():
    repository = defs.get_repository_def()
    graph = repository.asset_graph
    yield from ((f"asset {key.path[-1]}", key.path[-1]) for key in graph.get_all_asset_keys())
    yield from ((f"check {key.to_user_string()}", key.name) for key in graph.asset_check_keys)
    yield from ((f"automation {each.name}", each.name) for each in (*repository.sensor_defs, *repository.schedule_defs))
    resources = repository.get_job("update").run_config_schema.config_type.fields["resources"].config_type.fields
    for resource in ("pipeline", "goldsky"):
        fields = resources[resource].config_type.fields["config"].config_type.fields
        yield from ((f"config {resource}.{name}", name) for name in fields)


def _reader(reader, of_a_wallet):
    for call in ("__init__", *(name for name in dir(Reader) if not name.startswith("_"))):
        for place, argument in enumerate(inspect.signature(getattr(reader, call)).parameters.values()):
            where = "by name" if argument.kind == argument.KEYWORD_ONLY else place
            yield f"Reader.{call} takes {argument.name}={argument.default!r} {where}", argument.name
    answers = {call: getattr(reader, call)() for call in _CALLS_OF_ANY_FOLDER}
    answers |= {call: getattr(of_a_wallet, call)() for call in _CALLS_OF_A_WALLET}
    for call, answer in answers.items():
        yield from ((f"Reader.{call} gives {name}", name) for name in answer.columns)
    columns = "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_name[1] <> '_'"
    yield from (("view {} {} {}".format(*row), row[1]) for row in reader.connect().sql(columns).fetchall())


def public_names():
    with Sandbox(busy_world(matches=40, cash=True)) as sandbox, tempfile.TemporaryDirectory() as scratch:
        rig = Rig(sandbox, Path(scratch, "data"), {"start": sandbox.world.start}).run(ledger=True)
        own = rig.beside("wallet").run(start=None, focus_wallets=sandbox.world.fills[0].maker)
        names = dict(_reader(Reader(rig.folder), Reader(own.folder)))
        for name in CSV_FILES:
            names[f"file {name} {(rig.folder / name).read_text('utf-8').splitlines()[0]}"] = Path(name).name
    names |= {
        f"setting {name}={field.default}": f"POLY_{name.upper()}" for name, field in Settings.model_fields.items()
    }
    return names | dict(_commands(main)) | dict(_dagster())


if __name__ == "__main__":
    pages = [PROJECT / "README.md", *(page for page in PROJECT.glob("docs/*.md") if page.stem != "architecture")]
    shown = set(re.findall(r"[\w.-]*\w|\w+", text := "".join(page.read_text("utf-8") for page in pages)))
    shown |= set(re.findall(r"\w+", text))
    print(json.dumps(sorted(name for name, word in public_names().items() if word in shown), indent=0))
