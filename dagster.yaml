telemetry:
  enabled: false

nux:
  enabled: false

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
