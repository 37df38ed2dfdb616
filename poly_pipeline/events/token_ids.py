"""How token ids are built."""


def is_position_id(token: str) -> bool:
    """Whether a token id has Protocol V2's structure. The module byte alone would also match 1.2% of hashed ids."""
    number = int(token)
    return number >> 248 in (1, 2, 3) and (number >> 40) % 2**64 == 0


def position_condition(token: str) -> str:
    return f"0x{int(token) >> 8:062x}00"


def related_conditions(token: str) -> list[str]:
    """Those whose resolutions decide a Protocol V2 token: its own, or all of its neg-risk event."""
    if not (token.isascii() and token.isdigit() and is_position_id(token)):
        return []
    own = position_condition(token)
    return [f"{own[:60]}{place:04x}00" for place in range(int(own[36:40], 16) + 1)] if own[:4] == "0x02" else [own]
