"""What the steps of one run share: the settings, the folder and the services."""

import time
from functools import cached_property

from poly_pipeline.errors import PipelineError
from poly_pipeline.settings import Settings
from poly_pipeline.sources.base import Source
from poly_pipeline.sources.gamma import Gamma
from poly_pipeline.sources.registry import SOURCES
from poly_pipeline.store.lake import Lake

_HEAD_IS_FRESH_FOR = 60


class Pipeline:
    def __init__(self, settings: Settings, source: Source | None = None) -> None:
        self.settings = settings
        self.lake = Lake(settings.data_dir, for_one_run=True)
        self.lake.refuse_mixing(settings.made_up)
        self._source = source
        self._head: tuple[float, int] | None = None
        self._head_failure: str | None = None

    @cached_property
    def source(self) -> Source:
        return self._source or SOURCES[self.settings.source](self.settings)

    @cached_property
    def gamma(self) -> Gamma:
        return Gamma(self.settings)

    def head(self) -> int:
        """Asked once for steps that follow each other, so that a dead source is waited for once."""
        if self._head_failure:
            raise PipelineError(self._head_failure)
        if self._head is None or time.monotonic() - self._head[0] > _HEAD_IS_FRESH_FOR:
            try:
                self._head = time.monotonic(), self.source.head()
            except PipelineError as error:
                self._head_failure = str(error)
                raise
        return self._head[1]
