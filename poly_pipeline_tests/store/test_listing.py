import os
import tempfile
from contextlib import suppress
from pathlib import Path

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from poly_pipeline.store import files, listing, parquet
from poly_pipeline.store.catalog import Catalog
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.listing import Listing

steps = st.tuples(
    st.integers(0, 1),
    st.sampled_from(["a/1.parquet", "a/2.parquet", "b/1.parquet"]),
    st.sampled_from(["look", "write", "remove", "write while the other looks", "write and die"]),
)


@settings(max_examples=150)
@given(st.lists(steps, max_size=12))
def test_two_processes_see_each_others_changes_also_after_a_kill(actions):
    with tempfile.TemporaryDirectory() as root:
        folder, truth = Path(root, "table"), {}
        processes = [Listing(folder, Path(root, "stamp")) for _ in range(2)]

        def seen_by(process):
            return {name: entry.footer["rows"] for name, entry in process.entries("a run", dict).items()}

        for number, (who, name, action) in enumerate(actions):
            if action == "look":
                assert seen_by(processes[who]) == truth
                continue
            with suppress(KeyboardInterrupt), processes[who].changing([name]):
                if action != "write":
                    assert seen_by(processes[1 - who]) == truth
                if action == "remove":
                    files.remove(folder / name)
                    truth.pop(name, None)
                else:
                    rows = pl.DataFrame({"n": range(number)})
                    files.replace(folder / name, parquet.encode(rows, {"padding": " " * 1000 * number}))
                    truth[name] = number
                if action == "write and die":
                    raise KeyboardInterrupt
        assert [seen_by(process) for process in processes] == [truth, truth]


def test_a_run_lists_the_folder_once_and_still_notices_a_deletion_by_hand(tmp_path, monkeypatch):
    table, listed, scandir = Catalog(Lake(tmp_path, for_one_run=True), "table"), [], os.scandir
    table.write("a/0.parquet", pl.DataFrame({"n": [0]}), {})
    table.scan()
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    for number in range(1, 4):
        table.write(f"a/{number}.parquet", pl.DataFrame({"n": [number]}), {})
        assert len(table.scan()) == number + 1
    assert listed == []

    table.path("a/0.parquet").unlink()
    assert len(Catalog(Lake(tmp_path, for_one_run=True), "table").scan()) == len(table.scan()) == 3
    table.path("a/1.parquet").unlink()
    monkeypatch.setattr(listing, "LOOK_EVERY", 0)
    assert len(table.scan()) == 2
