"""Turning what a run did into Dagster's events.

All that one run makes has the run's id as its data version. So a table that changes again later in the run does not
leave those that were made from it marked as unsynced.
"""

from typing import Any

import dagster as dg
from dagster._core.definitions import data_version

from poly_pipeline.defs import metadata
from poly_pipeline.defs.site import Site
from poly_pipeline.defs.specs import spec_of
from poly_pipeline.pipeline.run.run import Run
from poly_pipeline.pipeline.runner import PUBLISHED, Changed, Checked, Outcome, Uploaded
from poly_pipeline.pipeline.steps import Asset


class Reporter:
    """Makes the events of one op. An asset or a check that is an output of the op is reported as that, once."""

    def __init__(self, context: dg.OpExecutionContext, run: Run, site: Site) -> None:
        self._context, self._run, self._site = context, run, site
        self._version = context.run.run_id
        self._outputs = set(context.selected_asset_keys) if context.has_assets_def else set()

    def event(self, outcome: Outcome) -> Any:
        """Return the Dagster event that reports this outcome of a step."""
        if isinstance(outcome, Checked):
            return self._of_check(outcome)
        if isinstance(outcome, Uploaded):
            name, shown = PUBLISHED, metadata.of_publishing(outcome)
        else:
            name, shown = outcome.asset.name, metadata.of_table(self._run, outcome.asset)
        key = self._site.key(name)
        if isinstance(outcome, Changed):
            return dg.AssetObservation(key, metadata=shown)
        if key in self._outputs:
            self._outputs.remove(key)
            return dg.MaterializeResult(asset_key=key, metadata=shown, data_version=dg.DataVersion(self._version))
        tags = None if isinstance(outcome, Uploaded) else self._provenance(outcome.asset)
        return dg.AssetMaterialization(key, metadata=shown, tags=tags)

    def _provenance(self, asset: Asset) -> dict[str, str]:
        """Return the tags that say which versions the asset was made from. Dagster adds them only to an output."""
        spec = spec_of(asset, self._site)
        tags = {
            data_version.DATA_VERSION_TAG: self._version,
            data_version.CODE_VERSION_TAG: spec.code_version or self._version,
        }
        instance = self._context.instance
        for key in (each.asset_key for each in spec.deps):
            record = instance.get_latest_data_version_record(key, is_source=False)
            version = data_version.extract_data_version_from_entry(record.event_log_entry) if record else None
            pointer = str(record.storage_id) if record else data_version.NULL_EVENT_POINTER
            tags[data_version.get_input_data_version_tag(key)] = (version or data_version.DEFAULT_DATA_VERSION).value
            tags[data_version.get_input_event_pointer_tag(key)] = pointer
        return tags

    def _of_check(self, checked: Checked) -> dg.AssetCheckResult | dg.AssetCheckEvaluation:
        """Convert a check's finding to Dagster's result, and log it if the check failed."""
        check, finding = checked
        if not finding.passed:
            self._context.log.warning(finding.message)
        is_error = check.blocking and not finding.only_warns
        kind = dg.AssetCheckResult if self._context.has_assets_def else dg.AssetCheckEvaluation
        return kind(
            asset_key=self._site.key(check.asset),
            check_name=check.name,
            passed=finding.passed,
            severity=dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
            description=finding.message,
            metadata=finding.figures,
        )
