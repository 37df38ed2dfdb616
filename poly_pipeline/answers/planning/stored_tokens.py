"""Whether the files of `market_tokens` are still what the markets and the resolutions would give."""

from typing import NamedTuple

from poly_pipeline.model.events.resolutions import RESOLUTIONS
from poly_pipeline.model.market_tokens import MARKET_TOKENS, VERSION
from poly_pipeline.model.markets import MARKETS
from poly_pipeline.store.coverage.folder import Coverage
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.parts import Part
from poly_pipeline.store.state import State, StateFile


class TokenFiles(NamedTuple):
    """The state of the files of `market_tokens`, and of those that it is made from. Each update saves it."""

    resolutions: dict[str, list[int]]  # By `id_of_resolutions`: each part's first second, and its number of rows.
    markets: dict[str, str]  # By the file's name: a digest of its markets.
    tokens: dict[str, str]  # By the file's name: the recipe's version, and a digest of its tokens.


def id_of_resolutions(part: Part) -> str:
    """Return an id that a part of resolutions keeps while rows are only appended to it."""
    return f"{part.name} {part.rows_id}"


def token_files_now(coverage: Coverage) -> TokenFiles:
    """Return the present state of the files of the markets, the resolutions and `market_tokens`."""
    return TokenFiles(
        {id_of_resolutions(part): [part.start, part.rows] for part in coverage.parts(RESOLUTIONS) if part.rows},
        {part.name: f"{part.notes['listed']} {part.notes['looked_up']}" for part in coverage.parts(MARKETS)},
        {part.name: state_of_tokens(part) for part in coverage.parts(MARKET_TOKENS)},
    )


def state_of_tokens(part: Part) -> str:
    """Return what `TokenFiles.tokens` has for a file of `market_tokens`."""
    return f"{part.recipe_version} {part.lineage}"


def token_files_at_last_update(lake: Lake) -> TokenFiles:
    """Return the state that the last update saved. It is empty if that is lost, or is of another recipe."""
    record = _record_file(lake).load()
    return TokenFiles(*record["inputs"]) if record.get("version") == VERSION else TokenFiles({}, {}, {})


def record_token_files(lake: Lake, inputs: TokenFiles) -> None:
    """Save the state of the files, once `market_tokens` is up to date with them."""
    _record_file(lake).save({"version": VERSION, "inputs": inputs})


def are_tokens_current(coverage: Coverage) -> bool:
    """Return whether none of the files has changed since `market_tokens` was last brought up to date."""
    recorded = token_files_at_last_update(coverage.lake)
    if not recorded.markets:
        return not coverage.parts(MARKETS) and not coverage.parts(MARKET_TOKENS)
    return recorded == token_files_now(coverage)


def _record_file(lake: Lake) -> StateFile:
    return lake.state_file(State.SETTLED, MARKET_TOKENS.name)
