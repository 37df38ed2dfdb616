"""Keeping tokens, and keys inside URLs, out of every message."""

import re
from base64 import b64encode
from urllib.parse import parse_qsl, quote, unquote, urlsplit

# Shorter pieces of a path are words such as "v2" or "evm"; hiding them would garble messages.
_SHORTEST_KEY = 6


class Redactor:
    """A filter that hides a token, and all of a URL but its host, in text that a server or a library wrote."""

    def __init__(self, url: str, token: str | None = None) -> None:
        parts = urlsplit(url)
        self.host = parts.netloc.rpartition("@")[2]
        pieces = [*parts.path.split("/"), parts.query, *(value for _, value in parse_qsl(parts.query))]
        secrets = {piece for piece in pieces if len(piece) >= _SHORTEST_KEY}
        secrets |= {secret for secret in (token, parts.username, parts.password) if secret}
        if parts.password:
            secrets.add(b64encode(unquote(f"{parts.username}:{parts.password}").encode()).decode())
        forms = {form for secret in secrets for form in (secret, unquote(secret), quote(secret, safe=""))}
        self._secrets = sorted(forms, key=len, reverse=True)

    def clean(self, text: str, most: int = 300) -> str:
        """Return `text` with its secrets hidden, as one printable line of at most `most` characters."""
        for secret in self._secrets:
            text = re.sub(re.escape(secret), "***", text, flags=re.IGNORECASE)
        return "".join(letter for letter in " ".join(text.split())[:most] if letter.isprintable())
