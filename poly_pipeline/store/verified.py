"""Which ranges `verify` has found equal to a source, since they were last written."""

from poly_pipeline.spans import Span, subtract, union
from poly_pipeline.store import files
from poly_pipeline.store.lake import Lake


def by_source(lake: Lake) -> dict[str, list[Span]]:
    stored = files.load_json(lake.state / "verified.json")
    return {source: [Span(*span) for span in spans] for source, spans in stored.items()}


def spans(lake: Lake) -> list[Span]:
    return union(span for found in by_source(lake).values() for span in found)


def record(lake: Lake, source: str, agreed: list[Span]) -> None:
    """The caller holds `lake.committing`, as for `forget`."""
    known = by_source(lake)
    files.save_json(lake.state / "verified.json", {**known, source: union([*known.get(source, []), *agreed])})


def forget(lake: Lake, gone: Span) -> None:
    if known := by_source(lake):
        left = {source: [rest for span in found for rest in subtract(span, [gone])] for source, found in known.items()}
        files.save_json(lake.state / "verified.json", left)
