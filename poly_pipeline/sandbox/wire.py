"""Requests and responses, as the made-up services see them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Request:
    service: str
    route: str
    query: dict[str, list[str]]
    body: Any
    headers: Mapping[str, str]
    target: str
    received: float


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    gzip: bool = False
    delivery: str = "whole"  # or "torn", "stalled", "dripping", "line by line"


def as_json(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """Return a response with `value` as its JSON body."""
    return Response(status, json.dumps(value).encode(), {"Content-Type": "application/json", **(headers or {})})
