"""What a check found."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Finding:
    passed: bool
    message: str
    figures: dict[str, int | float] = field(default_factory=dict)
    only_warns: bool = False  # even from a blocking check
