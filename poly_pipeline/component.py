"""The Dagster component, by which a project that was made with `dg` adds our definitions in a `defs.yaml`."""

from collections.abc import Sequence
from typing import Any, Self

import dagster as dg
from pydantic import BaseModel, ConfigDict, create_model

from poly_pipeline.definitions import build_defs
from poly_pipeline.settings import ARGUMENTS

# This model only knows the names. The settings check the values, as they do those of the environment.
_FIELDS: dict[str, Any] = dict.fromkeys(("key_prefix", *ARGUMENTS), (Any, None))
_Attributes = create_model("PolymarketAttributes", __config__=ConfigDict(extra="forbid"), **_FIELDS)


class PolymarketComponent(dg.Component):
    """Polymarket's markets, fills and trades as assets, with their jobs, sensor and schedules.

    The attributes are `key_prefix`, and any `POLY_` setting in lower case, such as `data_dir`, `start` or `wallet`.
    """

    def __init__(self, key_prefix: str | Sequence[str] | None = None, **settings: Any) -> None:
        self._key_prefix = key_prefix
        self._settings = settings

    @classmethod
    def get_model_cls(cls) -> type[BaseModel]:
        return _Attributes

    @classmethod
    def load(cls, attributes: BaseModel | None, context: dg.ComponentLoadContext) -> Self:
        given = attributes.model_dump(exclude_none=True) if attributes else {}
        return cls(**context.resolution_context.resolve_value(given))

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_defs(self._key_prefix, **self._settings)
