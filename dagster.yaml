telemetry:
  enabled: false

nux:
  enabled: false

# These two end a run that never starts, or whose process has died, as after a kill.
run_launcher:
  module: poly_pipeline.defs.launcher
  class: LocalRunLauncher
run_monitoring:
  enabled: true
  poll_interval_seconds: 30

# Each run has a rate limit of its own, so a backfill takes its days one after another.
concurrency:
  runs:
    tag_concurrency_limits:
      - key: poly_pipeline/backfill
        limit: 1

# The sensor ticks 2,880 times a day. Its runs are pruned by the sensor itself.
retention:
  sensor:
    purge_after_days:
      skipped: 1
      success: 2
      failure: 7
  schedule:
    purge_after_days: 30

# A run's messages are in its event log; a second copy of them would only fill the disk.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
