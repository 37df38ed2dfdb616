"""Values as people read them."""


def printable(value: object) -> str:
    """Return the value as text without control characters, with which a market's question could steer a terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in ("" if value is None else str(value)))


def dollars(amount: float | None) -> str:
    """Return an amount to the cent, such as "-$1,200.50"."""
    if amount is None:
        return "unknown"
    sign = "-" if round(amount, 2) < 0 else ""
    return f"{sign}${abs(amount):,.2f}"


def estimate(amount: float, margin: float | None) -> str:
    """Return dollars with how far they can be off, such as "about $797.00 (±$12.00)". With no margin they are exact."""
    if margin is None:
        return dollars(amount)
    return f"about {dollars(amount)} (±{dollars(margin)})"


def percent(share: float | None, decimals: int = 2) -> str:
    """Return a gain or a loss as a percentage with its sign, such as "+1.25%". One that rounds to 0 has no sign."""
    if share is None:
        return "none"
    if round(100 * share, decimals) == 0:
        return f"{0:.{decimals}%}"
    return f"{share:+,.{decimals}%}"


def cents(price: float | None) -> str:
    """Return a price as Polymarket shows it, such as "12.5¢"."""
    return "" if price is None else f"{100 * price:z.1f}".removesuffix(".0") + "¢"


def plural(count: int, noun: str, plural_noun: str | None = None) -> str:
    """Return the count with its noun, such as "1 market" or "1,200 markets"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {plural_noun or noun + 's'}"
