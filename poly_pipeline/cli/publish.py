"""The command `publish`."""

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.progress import show_bytes
from poly_pipeline.base.progress_bars import showing_progress
from poly_pipeline.base.text import plural
from poly_pipeline.cli.terminal import say
from poly_pipeline.pipeline.publishing.publish import TERMS, publish
from poly_pipeline.settings import Settings
from poly_pipeline.store.lake import Lake


def run_publish(settings: Settings, *, takes_over: bool) -> None:
    """Publish the folder, and print what was done and how to read it."""
    if settings.publish_url is None:
        raise PipelineError("Name a destination, such as s3://bucket/polymarket or a path, or set POLY_PUBLISH_URL.")
    with showing_progress():
        done = publish(Lake(settings.data_dir), settings, takes_over=takes_over)
    say(f"Version {done.fingerprint} is at {done.destination}.", "bold")
    uploaded = f"{plural(done.uploaded_files, 'new file')}, {show_bytes(done.uploaded_bytes)}"
    say(f"Uploaded {uploaded}, and deleted {plural(done.deleted_files, 'expired file')}.")
    say(f'To read it: poly-pipeline top markets -d "{done.destination}"')
    if done.is_first:
        say(TERMS, "yellow")
