"""The Celery app: `celery -A poly_pipeline.defs.worker worker`."""

from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_task

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.settings import load_settings

if (_url := load_settings().celery_url) is None:
    raise PipelineError("A worker needs POLY_CELERY_URL, such as redis://localhost:6379/0.")

app = make_app({"broker": _url.get_secret_value(), "backend": _url.get_secret_value()})
# Windows are long, so a worker must not hold one back that another could be fetching.
app.conf.worker_prefetch_multiplier = 1
execute_plan = create_task(app)
