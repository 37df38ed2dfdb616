"""The paths of poly_data's files in a data folder, and checks that refuse an unsuitable folder."""

from pathlib import Path

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.store import files
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.locations import is_published

CURSOR_FILE = Path("goldsky", "cursor_state.json")
FILLS_FILE = Path("goldsky", "orderFilled.csv")
FOCUS_FILE = Path("goldsky", "focus.json")
TRADES_FILE = Path("processed", "trades.csv")
MARKETS_FILE = Path("markets.csv")
MISSING_MARKETS_FILE = Path("missing_markets.csv")
CSV_FILES = (FILLS_FILE, TRADES_FILE, MARKETS_FILE, MISSING_MARKETS_FILE)

V2_REFUSAL = (
    "{} is a poly_data v2 folder. v2 reads one of Polymarket's six exchanges, so its rows cannot count as complete, "
    "and nothing here was changed. Keep it as it is, set POLY_DATA_DIR to a new folder, and set POLY_START to the day "
    "of its first row: that time is then fetched from every exchange."
)


def refuse_wrong_folder(lake: Lake) -> None:
    """Raise PipelineError if the folder is the lake/ inside a data folder, a published one, or poly_data v2's."""
    if why := lake.one_level_too_deep():
        raise PipelineError(why)
    if not lake.exists() and is_published(str(lake.root)):
        raise PipelineError(f"{lake.root} is a published folder, which is only read. `import` makes a copy to sync.")
    # poly_data v2 keeps its fills and its cursor at the top of the folder, where v1 has them under goldsky/.
    has_v2_files = (
        (lake.root / FILLS_FILE.name).exists()
        and (lake.root / MARKETS_FILE).exists()
        and not (lake.root / FILLS_FILE).exists()
    )
    has_v2_cursor = "last_block" in files.load_json(lake.root / CURSOR_FILE.name)
    if not lake.exists() and (has_v2_cursor or has_v2_files):
        raise PipelineError(V2_REFUSAL.format(lake.root))


def refuse_mixing(lake: Lake, made_up: bool) -> None:
    """Raise PipelineError if made-up data would be added to a folder of real data, or the reverse."""
    has_files = any((lake.root / name).exists() for name in (FILLS_FILE, MARKETS_FILE, CURSOR_FILE))
    if lake.manifest().made_up != made_up and (lake.exists() or has_files):
        raise PipelineError(
            f"{lake.root} holds real data, and made-up data may not join it. Choose another folder."
            if made_up
            else f"{lake.root} holds made-up data, and real data may not join it. Choose another POLY_DATA_DIR."
        )
