"""The place where a folder is published: a path, a bucket or a web server. obstore does the talking."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.secrets import Redactor
from poly_pipeline.settings import is_url
from poly_pipeline.store.locations import POINTER
from poly_pipeline.store.published.catalogue import MOST_POINTER_BYTES, Pointer

try:
    import obstore
    from obstore import exceptions
    from obstore.store import LocalStore, from_url
except ImportError:
    raise PipelineError(
        'A published folder needs the extra: in the project\'s folder, run pip install ".[publish]"'
    ) from None

RETRIES: Any = {"max_retries": 6, "retry_timeout": timedelta(seconds=60)}
_CLIENT: Any = {"allow_http": True, "timeout": timedelta(minutes=30), "read_timeout": timedelta(seconds=60)}
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE)_.*(KEY|SECRET|TOKEN).*")


class Listed(NamedTuple):
    size: int
    modified: float


class Remote:
    """The objects under one URL or path. Each failure is a PipelineError that shows no credential."""

    def __init__(self, location: str) -> None:
        self._location = location
        self.path = None if is_url(location) else Path(location).expanduser().absolute()
        self.is_web = location.lower().startswith(("http:", "https:"))
        try:
            self.name = str(self.path or _without_secrets(location, self.is_web))
        except ValueError:
            raise PipelineError("That is no URL. Give one such as s3://bucket/polymarket, or a path.") from None
        self._store: Any = None

    def pointer(self) -> Pointer | None:
        """Return the pointer as it is now, or None if nothing has been published here."""
        content = b"".join(self.stream(POINTER, MOST_POINTER_BYTES) or ())
        return Pointer.decode(content, self.name) if content else None

    def stream(self, name: str, most_bytes: int) -> Iterator[bytes] | None:
        """Return the object's content in pieces, or None if it is absent. The pieces end soon after `most_bytes`."""
        with self._explained():
            try:
                reply = obstore.get(self._opened(), name)
            except FileNotFoundError:
                return None
        return self._pieces(reply, most_bytes)

    def put(self, name: str, content: bytes) -> None:
        """Store the object, which appears whole or not at all."""
        if self.path:
            self.path.mkdir(parents=True, exist_ok=True)
        with self._explained():
            # A killed upload in parts would leave them behind, where no listing shows them.
            obstore.put(self._opened(), name, content, use_multipart=False)

    def listing(self, prefix: str) -> dict[str, Listed]:
        """Return the objects under a prefix, by name."""
        with self._explained():
            found = obstore.list(self._opened(), prefix).collect()
        return {each["path"]: Listed(each["size"], each["last_modified"].timestamp()) for each in found}

    def delete(self, name: str) -> None:
        with self._explained():
            try:
                obstore.delete(self._opened(), name)
            except FileNotFoundError:  # Another publisher was quicker.
                return

    def _pieces(self, reply: Any, most_bytes: int) -> Iterator[bytes]:
        with self._explained():
            for piece in reply.stream(min_chunk_size=2**20):
                yield bytes(piece)
                most_bytes -= len(piece)
                if most_bytes < 0:
                    return

    def _opened(self) -> Any:
        if self._store is None and self.path:
            self._store = LocalStore(self.path.resolve(strict=True))
        elif self._store is None:
            is_s3 = self._location.lower().startswith(("s3:", "s3a:"))
            options = _as_the_aws_tools_would() if is_s3 else {}
            self._store = from_url(self._location, client_options=_CLIENT, retry_config=RETRIES, **options)
        return self._store

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn the library's errors into ours. Their text can hold a URL with its key, and the server's reply."""
        try:
            yield
        except (exceptions.PermissionDeniedError, exceptions.UnauthenticatedError):
            raise PipelineError(
                f"{self.name} refuses access. Check the credentials, which are taken as the cloud's own tools take "
                "them, such as from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or from AWS_PROFILE."
            ) from None
        except (exceptions.BaseError, ValueError, FileNotFoundError) as error:
            cause = re.split(r"[<\n]", str(error))[0]
            for name, value in os.environ.items():
                if value and _SECRET_VARIABLE.fullmatch(name):
                    cause = cause.replace(value, "***")
            cause = Redactor("" if self.path else self._location).clean(cause)
            raise PipelineError(f"{self.name} could not be used: {cause.rstrip(': ')}. Check its name.") from None


def _without_secrets(url: str, is_web: bool) -> str:
    """Return the URL as messages show it. A web server's path can be a key too."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{'/…' if is_web and path else path}"


def _as_the_aws_tools_would() -> dict[str, Any]:
    """Return the options for what obstore does not read itself: profiles, and single sign-on.

    With no credentials at all, requests are unsigned, as a public bucket takes them.
    """
    if "AWS_ACCESS_KEY_ID" in os.environ:
        return {}
    import boto3
    from botocore.exceptions import BotoCoreError
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        session = boto3.Session()
        if session.get_credentials() is None:
            return {"skip_signature": True}
        endpoint = session.client("s3").meta.endpoint_url
    except BotoCoreError as error:
        raise PipelineError(f"The AWS profile cannot be used ({type(error).__name__}). Check AWS_PROFILE.") from None
    options: dict[str, Any] = {"credential_provider": Boto3CredentialProvider(session)}
    return options if endpoint.endswith(".amazonaws.com") else options | {"endpoint": endpoint}
