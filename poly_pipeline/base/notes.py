"""What a reader must know about an answer, as data. The terminal, the Reader and the explorer each show it."""

from dataclasses import dataclass

from poly_pipeline.base.errors import PipelineError


@dataclass(frozen=True)
class Note:
    kind: str  # an answer has one note of each kind
    text: str
    cure: str = ""
    rows: int | None = None  # of the answer that it is about
    usd: float | None = None  # at stake in them
    is_warning: bool = True  # the figures may be off; else it only says how they were made

    def __str__(self) -> str:
        return f"{self.text} {self.cure}".strip()


class CannotKnow(PipelineError):
    """The folder lacks what the figure depends on. The message names the command that would fetch it."""
