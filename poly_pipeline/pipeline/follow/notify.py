"""Notifications to POLY_NOTIFY_URL: one when updates begin to fail or stall, and one when they recover."""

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

RESEND_AFTER = 30  # seconds

# This stands in for the state file when the disk is full, since a full disk is one of the troubles to report.
_unsaved: dict[Path, dict[str, Any]] = {}


class Channel:
    """The notification services that a URL names, reached through Apprise."""

    def __init__(self, url: SecretStr) -> None:
        import apprise

        logging.getLogger("apprise").disabled = True  # Its log quotes URLs and replies, which can hold secrets.
        self._services = apprise.Apprise()
        if not self._services.add(url.get_secret_value()):
            raise PipelineError(
                "POLY_NOTIFY_URL is wrong: Apprise does not know its form. Write it as Apprise's manual does, such as "
                "ntfys://ntfy.sh/TOPIC, tgram://BOT_TOKEN/CHAT_ID or jsons://HOST/PATH."
            )

    def max_body_length(self, title: str) -> int:
        """Return the length of the longest body that every service accepts with this title.

        Some services count the title, and the line break after it, towards their limit.
        """
        return int(min(service.body_maxlen for service in self._services)) - len(title) - 2

    def send(self, title: str, body: str) -> bool:
        """Send a message, with its body shortened to fit, and return whether it was sent."""
        room = self.max_body_length(title)
        if len(body) > room:
            body = body[: room - 3] + "..."
        is_sent = bool(self._services.notify(body, title, body_format="text"))
        if not is_sent:
            log.warning("A message could not be sent. Check the network and POLY_NOTIFY_URL.")
        return is_sent


class Alarm:
    """The sender of the messages that updates have stopped and recovered. Without POLY_NOTIFY_URL it does nothing.

    What it has sent is recorded in the folder, so a restart sends nothing twice.
    """

    def __init__(self, settings: Settings) -> None:
        self._channel = Channel(settings.notify_url) if settings.notify_url else None
        self._file = Lake(settings.data_dir).state_file(State.TROUBLE)
        self._place = f"{settings.data_dir} on {socket.gethostname()}"

    def report(self, trouble: str | None, grace: float = 0) -> None:
        """Record the result of an update, and send a message if trouble has begun or ended.

        `trouble` is None when all is well. Trouble that ends within `grace` seconds causes no message.
        """
        if self._channel is None:
            return
        known = _unsaved.get(self._file.path, self._file.load())
        now = time.time()
        since = known.get("since", now)
        is_told = known.get("is_told", False)
        if 0 <= now - known.get("unsent_at", 0) < RESEND_AFTER:
            return
        state: dict[str, Any] = {"since": since, "is_told": is_told} if trouble else {}
        if trouble and not is_told and now - since >= grace:
            if self._channel.send("poly-pipeline: updates have stopped", f"{self._place}: {trouble}"):
                state["is_told"] = True
            else:
                state["unsent_at"] = now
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
    """Return a message if the source's head is older than POLY_STUCK_AFTER, and otherwise None.

    A source that answers but has nothing new makes every update succeed, so no failure would show it.
    """
    if time.time() - head <= settings.stuck_after or (settings.end is not None and settings.end <= head):
        return None
    return (
        f"The source, {settings.source}, has stalled: it has nothing after {show_time(head)} UTC, which is longer ago "
        "than POLY_STUCK_AFTER. Check the clock, or choose another POLY_SOURCE."
    )
