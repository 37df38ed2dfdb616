"""The command `explore`."""

import socket
from contextlib import suppress
from importlib.util import find_spec

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.cli.terminal import say
from poly_pipeline.store.locations import lake_at


def run_explore(data_dir: str | None, port: int) -> None:
    """Serve the explorer on this machine's own address, until the command is interrupted."""
    if find_spec("plotly") is None:
        raise PipelineError('The explorer needs plotly. In the project\'s folder, `pip install ".[explore]"` adds it.')
    lake = lake_at(data_dir)
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError):
        raise PipelineError(f"Port {port} is taken or not allowed. Choose another with --port.") from None
    with listener, suppress(KeyboardInterrupt):
        from poly_pipeline.explorer.server import serve

        say(f"Exploring {lake.name} at http://127.0.0.1:{listener.getsockname()[1]}", "bold")
        say("Only this machine can open it. Ctrl-C ends it.")
        serve(lake, listener)
