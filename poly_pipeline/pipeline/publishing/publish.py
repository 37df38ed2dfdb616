"""Publishing: upload the new files, then their catalogue, then replace the pointer, and last delete what has expired.

A kill at any point leaves the earlier version whole, and the next attempt finds the uploaded files by their names.
"""

import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import HOUR
from poly_pipeline.model import catalog
from poly_pipeline.model.opening_tables import OPENING_TABLES
from poly_pipeline.model.schema import Table
from poly_pipeline.pipeline.publishing.versions import Uploader
from poly_pipeline.settings import Settings
from poly_pipeline.store.formats import FORMAT_VERSION
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.locations import POINTER
from poly_pipeline.store.published.catalogue import OUR_OBJECTS, Blob, Catalogue, Pointer, catalogue_object
from poly_pipeline.store.published.remote import Listed, Remote
from poly_pipeline.store.state import State

TERMS = (
    "Polymarket's terms reportedly restrict how capital-markets firms and data vendors may use its data. Check them "
    "before you share it."
)
DAILY = "daily"  # This name stands for all tables that have a row a day, and the candles.
# Nearly every answer reads these, which describe the markets and are small.
_ALWAYS = (
    *("markets", "market_tokens", "resolutions", "oracle_logs"),
    *("combos", "condition_tokens", "market_prices", "profiles"),
)
# Another publisher may have uploaded an object that no catalogue names yet, so none younger than this is deleted.
LEAST_AGE_OF_AN_ORPHAN = HOUR


class Published(NamedTuple):
    """What one publishing did."""

    destination: str
    fingerprint: str
    uploaded_files: int
    uploaded_bytes: int
    deleted_files: int
    is_first: bool


def publish(lake: Lake, settings: Settings, *, takes_over: bool = False) -> Published:
    """Publish the folder to `settings.publish_url`. With `takes_over`, it may replace another folder that is there."""
    assert settings.publish_url
    tables, remote = _chosen_tables(settings.publish_tables), Remote(settings.publish_url.get_secret_value())
    lake.require_data()
    _refuse_wrong_place(lake, remote)
    with lake.lock("publish"):
        folder_id = lake.change_manifest(lambda old: replace(old, id=old.id or uuid.uuid4().hex)).id
        claim = Pointer(format="poly_pipeline", format_version=FORMAT_VERSION, folder=folder_id)
        if _own_pointer(remote, folder_id, takes_over) is None:
            remote.put(POINTER, claim.model_dump_json().encode())
        uploader = Uploader(lake, remote, tables)
        objects = _our_objects(remote)
        while True:
            uploaded_before = uploader.files
            version = uploader.upload_a_version({name: each.size for name, each in objects.items()})
            if uploader.files == uploaded_before:
                break
            # An upload can take days, in which another publisher may have deleted an object that this one counts on.
            objects = _our_objects(remote)
            if objects.keys() >= version.objects.keys():
                break
        pointer = _own_pointer(remote, folder_id, takes_over) or claim
        former = _former_catalogue(remote, pointer)
        version = _with_history(version, former, pointer, settings.publish_grace)
        blob = pointer.catalogue
        if version != former or blob is None:
            blob = Blob.of(content := version.encode())
            remote.put(catalogue_object(blob.sha256), content)
            now = {"fingerprint": version.fingerprint, "published_at": int(time.time()), "catalogue": blob}
            remote.put(POINTER, claim.model_copy(update=now).model_dump_json(indent=2).encode())
        lake.state_file(State.PUBLISHED).save({"destination": remote.name, "fingerprint": version.fingerprint})
        needed = {*version.objects, *version.retired, catalogue_object(blob.sha256)}
        deleted = _delete_expired(remote, objects, needed, former, settings.publish_grace)
    return Published(remote.name, version.fingerprint, uploader.files, uploader.bytes, deleted, former is None)


def _chosen_tables(names: Sequence[str]) -> set[Table]:
    """Return the tables with these names and those that describe them, or all tables if none is named."""
    choices = {table.name: [table] for table in catalog.STORED}
    daily = (table for table in catalog.STORED if "date" in table.schema or table in OPENING_TABLES)
    choices[DAILY] = [*daily, *choices["candles"]]
    if wrong := [name for name in names if name.lower() not in choices]:
        raise PipelineError(f"There is no table {wrong[0]!r} to publish. There are: {', '.join(choices)}.")
    return {table for name in ((*names, *_ALWAYS) if names else choices) for table in choices[name.lower()]}


def _refuse_wrong_place(lake: Lake, remote: Remote) -> None:
    if remote.is_web:
        raise PipelineError(f"{remote.name} is a web address. Publish to the path or the bucket that it serves.")
    if remote.path and remote.path.resolve().is_relative_to(lake.tables.resolve()):
        raise PipelineError(f"{remote.name} lies among the folder's own tables. Name another place.")
    if remote.stream(lake.manifest_file.relative_to(lake.root).as_posix(), 0) is not None:
        raise PipelineError(f"{remote.name} holds a data folder. Name another place.")


def _own_pointer(remote: Remote, folder_id: str, takes_over: bool) -> Pointer | None:
    """Return the destination's pointer, if it has one. Raise if it is another folder's, unless that may be replaced."""
    pointer = remote.pointer()
    if pointer and pointer.folder != folder_id and not takes_over:
        raise PipelineError(
            f"{remote.name} holds another folder. Name another place, or give `publish --replace` to take it over."
        )
    return pointer


def _our_objects(remote: Remote) -> dict[str, Listed]:
    listed = remote.listing("tables") | remote.listing("state") | remote.listing("catalogues")
    return {name: each for name, each in listed.items() if OUR_OBJECTS.fullmatch(name)}


def _former_catalogue(remote: Remote, pointer: Pointer) -> Catalogue | None:
    """Return the catalogue that the pointer names, or None if there is none or it is lost or damaged."""
    if pointer.catalogue is None:
        return None
    content = b"".join(remote.stream(catalogue_object(pointer.catalogue.sha256), pointer.catalogue.size) or ())
    if Blob.of(content) != pointer.catalogue:
        return None
    try:
        return Catalogue.decode(content, remote.name)
    except PipelineError:
        return None


def _with_history(version: Catalogue, former: Catalogue | None, pointer: Pointer, grace: int) -> Catalogue:
    """Return the version with the earlier ones, and their objects, that stay because their grace period is not over."""
    if former is None or pointer.catalogue is None:
        return version
    now, needed = int(time.time()), version.objects
    retired = {name: since for name, since in former.retired.items() if name not in needed and now < since + grace}
    earlier = {key: blob for key, blob in former.earlier.items() if catalogue_object(blob.sha256) in retired}
    if version.model_copy(update={"retired": retired, "earlier": earlier}) != former and grace:
        retired |= dict.fromkeys(
            [*sorted(former.objects.keys() - needed), catalogue_object(pointer.catalogue.sha256)], now
        )
        earlier[former.fingerprint] = pointer.catalogue
    return version.model_copy(update={"retired": retired, "earlier": earlier})


def _delete_expired(
    remote: Remote, objects: dict[str, Listed], needed: set[str], former: Catalogue | None, grace: int
) -> int:
    """Delete our objects that are not needed, and return how many. One that no version has named must be old too."""
    were_named = {*former.objects, *former.retired} if former else set()
    old_before = time.time() - max(grace, LEAST_AGE_OF_AN_ORPHAN)
    expired = [
        name
        for name, listed in objects.items()
        if name not in needed and (name in were_named or listed.modified < old_before)
    ]
    for name in expired:
        remote.delete(name)
    # On a disk, an upload that was killed leaves its file with a # and a number after the name.
    for path in remote.path.glob("*/**/*#[0-9]*") if remote.path else ():
        with suppress(FileNotFoundError):
            name = path.relative_to(str(remote.path)).as_posix().partition("#")[0]
            if OUR_OBJECTS.fullmatch(name) and path.stat().st_mtime < old_before:
                path.unlink()
    return len(expired)
