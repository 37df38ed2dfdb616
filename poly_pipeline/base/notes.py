"""What a reader must know about an answer, as data. The terminal, the Reader and the explorer each show it."""

from dataclasses import dataclass

from poly_pipeline.base.errors import PipelineError


@dataclass(frozen=True)
class Note:
    """One thing to know about an answer. An answer has at most one note of each kind."""

    kind: str
    text: str
    cure: str = ""  # What the user can do about it.
    rows: int | None = None  # How many rows of the answer it is about.
    usd: float | None = None  # The dollars at stake in those rows.
    is_warning: bool = True  # The figures may be off. Other notes only say how they were made.

    def __str__(self) -> str:
        return f"{self.text} {self.cure}".strip()


class CannotKnow(PipelineError):
    """The folder lacks what the figure depends on. The message names the command that would fetch it."""
