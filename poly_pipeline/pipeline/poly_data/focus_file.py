"""The focus file, which lies beside orderFilled.csv if that holds only some wallets' or markets' rows."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.model.events.order_filled import ORDER_FILLED
from poly_pipeline.model.focus import Focus
from poly_pipeline.pipeline.poly_data.folder import FOCUS_FILE
from poly_pipeline.store import files
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.table import StoredTable

# In a footer, this prefix marks a wallet for which the part has its own fills, but not its whole transactions.
OWN_ROWS = "own rows of "


class FileFocus(NamedTuple):
    """The wallets or markets whose rows a file holds. An empty focus stands for everyone's rows."""

    focus: Focus = Focus()
    own_rows_only: bool = False

    @property
    def label(self) -> str:
        """The focus in the form that a footer uses: its members in order, with commas between."""
        prefix = OWN_ROWS if self.own_rows_only else ""
        return ",".join(sorted(prefix + name for name in self.focus.members))


def write_focus_file(lake: Lake, focus: Focus) -> None:
    """Write the focus file, unless `focus` is empty. orderFilled.csv must already hold all its members' rows."""
    if focus:
        with StoredTable(lake, ORDER_FILLED).transaction() as fills:
            own_rows_only = any(OWN_ROWS in part.focus for part in fills.parts())
            files.save_json(lake.root / FOCUS_FILE, {**asdict(focus), "own_rows_only": own_rows_only})


def focus_beside(fills_file: Path) -> FileFocus:
    """Return the focus in the focus file next to `fills_file`, or an empty focus if there is no such file."""
    path = fills_file.with_name(FOCUS_FILE.name)
    return parse_focus_file(path.read_bytes(), str(path)) if path.is_file() else FileFocus()


def parse_focus_file(content: bytes, title: str) -> FileFocus:
    """Parse a focus file, or raise PipelineError if it is damaged. `title` names it in the message."""
    try:
        stored = json.loads(content)
        found = FileFocus(Focus.of_stored(stored), bool(stored.get("own_rows_only")))
        if found.label:
            return found
    except (ValueError, TypeError, AttributeError):
        pass
    raise PipelineError(
        f"{title} is damaged. It says whose rows the orderFilled.csv beside it holds, so nothing was taken from that "
        "file. Copy it again from the folder that wrote it."
    )


def adopt_focus_or_refuse(lake: Lake, theirs: Focus, origin: str) -> None:
    """Give a new folder the focus `theirs` of the rows that are about to be imported from `origin`.

    If the folder already has a focus or fills, raise PipelineError unless it shares a member with `theirs`. Rows with
    no focus suit any folder.
    """
    ours = lake.manifest().focus
    if not theirs or ours.members.keys() & theirs.members.keys():
        return
    if ours or StoredTable(lake, ORDER_FILLED).parts():
        raise PipelineError(
            f"{origin} holds only {theirs}, and {lake.root} keeps {ours or 'everything'}, so nothing was taken from "
            "it. Import it into a new folder, with -d."
        )
    lake.change_manifest(lambda manifest: replace(manifest, focus=theirs))
