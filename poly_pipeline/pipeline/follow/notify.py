"""POLY_NOTIFY_URL: one message when updates begin to fail or stall, and one when they recover."""

import logging
import socket
import time
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import show_duration, show_time
from poly_pipeline.settings import Settings
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.state import State

log = logging.getLogger(__name__)

RESEND_AFTER = 30

# Stands in for the state file on a full disk, which is one of the troubles to tell of.
_unsaved: dict[Path, dict[str, Any]] = {}


class Channel:
    def __init__(self, url: SecretStr) -> None:
        import apprise

        logging.getLogger("apprise").disabled = True  # it quotes URLs and replies
        self._services = apprise.Apprise()
        if not self._services.add(url.get_secret_value()):
            raise PipelineError(
                "POLY_NOTIFY_URL is wrong: Apprise does not know its form. Write it as Apprise's manual does, such as "
                "ntfys://ntfy.sh/TOPIC, tgram://BOT_TOKEN/CHAT_ID or jsons://HOST/PATH."
            )

    def room_under(self, title: str) -> int:
        """The longest body that every service takes. Some count the title, and the line break after it."""
        return int(min(service.body_maxlen for service in self._services)) - len(title) - 2

    def send(self, title: str, body: str) -> bool:
        body = body if len(body) <= (room := self.room_under(title)) else body[: room - 3] + "..."
        if not (is_sent := bool(self._services.notify(body, title, body_format="text"))):
            log.warning("A message could not be sent. Check the network and POLY_NOTIFY_URL.")
        return is_sent


class Alarm:
    """What it has told is kept in the folder, so a restart tells nothing twice. Silent without POLY_NOTIFY_URL."""

    def __init__(self, settings: Settings) -> None:
        self._channel = Channel(settings.notify_url) if settings.notify_url else None
        self._file = Lake(settings.data_dir).state_file(State.TROUBLE)
        self._place = f"{settings.data_dir} on {socket.gethostname()}"

    def report(self, trouble: str | None, grace: float = 0) -> None:
        """`trouble` is None when all is well. One that ends within `grace` seconds is not told."""
        if self._channel is None:
            return
        known, now = _unsaved.get(self._file.path, self._file.load()), time.time()
        since, is_told = known.get("since", now), known.get("is_told", False)
        if 0 <= now - known.get("unsent_at", 0) < RESEND_AFTER:
            return
        state: dict[str, Any] = {"since": since, "is_told": is_told} if trouble else {}
        if trouble and not is_told and now - since >= grace:
            is_sent = self._channel.send("poly-pipeline: updates have stopped", f"{self._place}: {trouble}")
            state |= {"is_told": True} if is_sent else {"unsent_at": now}
        elif is_told and not trouble:
            body = f"{self._place} is being updated again, after {show_duration(now - since)}."
            if not self._channel.send("poly-pipeline: updates have recovered", body):
                state = known | {"unsent_at": now}
        if state != known:
            self._save(state)

    def _save(self, state: dict[str, Any]) -> None:
        try:
            self._file.save(state)
            _unsaved.pop(self._file.path, None)
        except OSError:
            _unsaved[self._file.path] = state


def stall(settings: Settings, head: int) -> str | None:
    """A source that answers and has nothing new makes every update succeed."""
    if time.time() - head <= settings.stuck_after or (settings.end is not None and settings.end <= head):
        return None
    return (
        f"The source, {settings.source}, has stalled: it has nothing after {show_time(head)} UTC, which is longer ago "
        "than POLY_STUCK_AFTER. Check the clock, or choose another POLY_SOURCE."
    )
