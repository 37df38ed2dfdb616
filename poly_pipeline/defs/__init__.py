"""The Dagster definitions: assets, jobs, the sensor, schedules and resources. `pipeline/steps.py` does the work."""
