"""Values as people read them."""


def printable(value: object) -> str:
    """Without control characters, with which a market's question could steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in ("" if value is None else str(value)))


def dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"{'-' if round(amount, 2) < 0 else ''}${abs(amount):,.2f}"


def percent(share: float | None) -> str:
    return "none" if share is None else f"{share:+,.2%}"


def plural(count: int, noun: str, plural_noun: str | None = None) -> str:
    """Return the count with its noun, such as "1 market" or "1,200 markets"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural_noun or noun + 's'}"
