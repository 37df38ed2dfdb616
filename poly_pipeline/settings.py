"""Every setting, read from the environment or `.env`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

import platformdirs
from pydantic import (
    AliasChoices,
    ByteSize,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, parse_duration, parse_time
from poly_pipeline.model.payers import MOST_ADDED, Payers, parse_payer

PUBLIC_SUBGRAPH = (
    "https://api.goldsky.com/api/public/project_cl6mb8i9h0003e201j6li0diw/subgraphs/orderbook-subgraph/0.0.1/gn"
)

# A field NAME_url of this type makes NAME a source, which `sources/NAME.py` implements.
SourceUrl = Annotated[SecretStr, "source"]
_FOCUS_FLAGS = {"wallet": "focus_wallets", "event": "focus_events", "market": "focus_markets"}
Names = Annotated[tuple[str, ...], NoDecode]


class _CommonSettings(BaseSettings):
    """How settings are read, and those that both reading and writing a folder need."""

    model_config = SettingsConfigDict(
        env_prefix="POLY_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        extra="ignore",
        frozen=True,
        allow_inf_nan=False,
        validate_by_name=True,
    )

    memory: ByteSize | None = None
    cache_dir: Path = Field(default_factory=lambda: platformdirs.user_cache_path("poly-pipeline"))
    cache_size: ByteSize = ByteSize(20 * 10**9)

    @field_validator("memory")
    @classmethod
    def _enough_for_a_query(cls, value: ByteSize | None) -> ByteSize | None:
        if value is not None and value < 100_000_000:
            raise ValueError("It must be 100MB or more, such as 4GB")
        return value


class QuerySettings(_CommonSettings):
    """The settings that reading a folder needs. They stand apart so that a wrong fetch setting stops no query."""

    data_dir: str = "data"  # It can be the URL of a published folder.


class Settings(_CommonSettings):
    data_dir: Path = Path("data")
    source: str = "sqd"
    start: int | Literal["all"] | None = None
    end: int | None = None
    markets: Literal["recent", "all"] = "recent"
    workers: int = Field(5, ge=1, le=64)
    batch_size: int = Field(1000, ge=1, le=1000)
    csv: bool = True
    ledger: bool | None = None
    skip: Names = ()
    focus_wallets: Names = ()
    focus_events: Names = ()
    focus_markets: Names = ()
    scan: bool = False
    opening: bool = False
    reward_payers: Annotated[Payers, NoDecode] = Field((), max_length=MOST_ADDED)
    keep: int | None = None  # seconds
    # URLs are secrets, since providers put keys in them.
    sqd_url: SourceUrl = SecretStr("https://portal.sqd.dev/datasets/polygon-mainnet")
    goldsky_url: SourceUrl = SecretStr(PUBLIC_SUBGRAPH)
    rpc_url: SourceUrl = SecretStr("https://polygon.drpc.org")
    hypersync_url: SourceUrl = SecretStr("https://polygon.hypersync.xyz")
    gamma_url: SecretStr = SecretStr("https://gamma-api.polymarket.com")
    data_api_url: SecretStr = SecretStr("https://data-api.polymarket.com")
    celery_url: SecretStr | None = None
    notify_url: SecretStr | None = None
    publish_url: SecretStr | None = None  # It can be a path too.
    publish_tables: Names = ()
    publish_grace: int = DAY  # seconds
    sqd_token: SecretStr | None = None
    hypersync_token: SecretStr | None = Field(
        None, validation_alias=AliasChoices("poly_hypersync_token", "hypersync_api")
    )
    max_rps: float | None = Field(None, ge=0)
    timeout: float = Field(60, gt=0)
    retry_for: float = Field(600, ge=0)
    stuck_after: float = Field(900, gt=0)
    keep_runs: int = Field(200, ge=10)
    made_up: bool = False

    @property
    def names_a_focus(self) -> bool:
        return bool(self.focus_wallets or self.focus_events or self.focus_markets)

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, value: Path) -> Path:
        try:
            return local_folder(value)
        except PipelineError as error:
            raise ValueError(str(error)) from None

    @field_validator("publish_url", mode="before")
    @classmethod
    def _path_as_text(cls, value: object) -> object:
        return str(value) if isinstance(value, Path) else value

    @field_validator("publish_grace", mode="before")
    @classmethod
    def _any_duration(cls, value: str | int) -> int:
        seconds = value if isinstance(value, int) else parse_duration(value)
        if seconds is None or seconds < 0:
            raise ValueError("It must be a length of time, such as 6h or 30d")
        return seconds

    @field_validator("source", "markets", mode="before")
    @classmethod
    def _any_letter_case(cls, value: str) -> str:
        return value.strip().lower()

    @field_validator("source")
    @classmethod
    def _known_source(cls, value: str) -> str:
        *others, last = map(repr, source_names())
        if value not in source_names():
            raise ValueError(f"It must be {', '.join(others)} or {last}")
        return value

    @field_validator("skip", "publish_tables", "focus_wallets", "focus_events", "focus_markets", mode="before")
    @classmethod
    def _with_commas_between(cls, value: object) -> tuple[str, ...]:
        """Split a text, or each text of a collection, at its commas."""
        texts = value if isinstance(value, list | tuple | set) else [value]
        return tuple(name.strip() for text in texts for name in str(text).split(",") if name.strip())

    @field_validator("reward_payers", mode="before")
    @classmethod
    def _addresses_with_kinds(cls, value: object) -> Payers:
        if isinstance(value, dict):
            given: list[Any] = list(value.items())
        elif isinstance(value, list | tuple):
            given = list(value)
        else:
            given = [value]
        texts = [":".join(each) if isinstance(each, list | tuple) else each for each in given]
        return tuple(map(parse_payer, cls._with_commas_between(texts)))

    @field_validator("keep", mode="before")
    @classmethod
    def _duration(cls, value: str | int | None) -> int | None:
        if value is None or str(value).strip().lower() in ("all", "everything"):
            return None
        seconds = value if isinstance(value, int) else parse_duration(value)
        if seconds is None or seconds < DAY:
            raise ValueError("It must be a day or more, such as 90d")
        return seconds

    @field_validator("start", "end", mode="before")
    @classmethod
    def _time(cls, value: str | int | None, info: ValidationInfo) -> int | str | None:
        if value is None:
            return None
        if info.field_name == "start" and str(value).strip().lower() == "all":
            return "all"
        try:
            return parse_time(value)
        except PipelineError as error:
            raise ValueError(str(error)) from None

    @field_validator("*")
    @classmethod
    def _url(cls, value: Any, info: ValidationInfo) -> Any:
        """Check and trim each URL of a service. Other libraries judge `notify_url` and `publish_url`."""
        is_a_services = str(info.field_name).endswith("_url") and info.field_name not in ("notify_url", "publish_url")
        if value is None or not is_a_services:
            return value
        schemes = ("redis", "rediss") if info.field_name == "celery_url" else ("http", "https")
        try:
            url = urlsplit(value.get_secret_value().strip())
            sound = url.scheme in schemes and bool(url.hostname) and url.port != 0
        except ValueError:
            sound = False
        if not sound:
            raise ValueError(f"It must be a URL that begins with {schemes[0]}:// or {schemes[1]}://")
        return SecretStr(url.geturl())

    @field_validator("sqd_token", "hypersync_token")
    @classmethod
    def _fit_for_a_header(cls, value: SecretStr | None) -> SecretStr | None:
        token = value.get_secret_value().strip() if value else ""
        if not (token.isascii() and token.isprintable()):
            raise ValueError("It holds a character that no token has; paste it again")
        return SecretStr(token) if token else None

    @model_validator(mode="after")
    def _start_before_end(self) -> "Settings":
        if isinstance(self.start, int) and self.end is not None and self.start >= self.end:
            raise ValueError("POLY_START must be before POLY_END (the start is included, the end is not)")
        return self


def is_url(location: str) -> bool:
    """Return whether the text is a URL, and not a path. One letter before the colon is a Windows drive."""
    return re.match(r"[a-zA-Z][\w+.-]+://", location) is not None


def local_folder(path: Path) -> Path:
    """Return the absolute path of a data folder, and refuse a URL."""
    # As a path, s3://bucket is the folder "s3:". One letter is a Windows drive.
    if scheme := re.match(r"([a-zA-Z][\w+.-]+):/", path.as_posix()):
        raise PipelineError(
            f"A data folder must be on a disk, and {scheme[1]}:// is a URL. Use a local folder, and `publish` it there."
        )
    return path.expanduser().absolute()


ARGUMENTS = (*Settings.model_fields, *_FOCUS_FLAGS)  # These are the names that `sync` and `build_defs` take.
S = TypeVar("S", bound=_CommonSettings)


def source_names() -> list[str]:
    """Return the names that POLY_SOURCE accepts."""
    return [name.removesuffix("_url") for name, field in Settings.model_fields.items() if "source" in field.metadata]


def as_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Rename a call's arguments to settings, and refuse unknown ones.

    `wallet`, `event` and `market` set the focus, as the flags do.
    """
    given = {_FOCUS_FLAGS.get(name, name): value for name, value in arguments.items()}
    if unknown := sorted(given.keys() - Settings.model_fields.keys()):
        raise PipelineError(f"There is no setting {unknown[0]!r}. There are: {', '.join(Settings.model_fields)}.")
    return given


def load_settings(**overrides: Any) -> Settings:
    """Read the settings, and apply each override that is not None."""
    return _load(Settings, overrides)


def load_query_settings() -> QuerySettings:
    """Read just the settings that a question needs."""
    return _load(QuerySettings, {})


def _load(kind: type[S], overrides: dict[str, Any]) -> S:
    """Build settings of this class, and turn every problem into one message that shows no secret."""
    given = {name: value for name, value in overrides.items() if value is not None}

    def called(name: str) -> str:
        return f"The value given for {name}" if name in given else f"POLY_{name.upper().removeprefix('POLY_')}"

    def describe(problem: Mapping[str, Any]) -> str:
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["loc"]:
            return f"{called(str(problem['loc'][0]))} is wrong. {message}."
        return f"{message}."

    try:
        return kind(**given)
    except UnicodeDecodeError:
        problems = ["The .env file is not UTF-8 text. Save it as UTF-8."]
    except ValidationError as error:
        # pydantic's own text repeats the input, which may be a secret.
        problems = [describe(problem) for problem in error.errors()]
    raise PipelineError(" ".join(problems))
