import os
import tempfile
from contextlib import suppress
from pathlib import Path

import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from poly_pipeline.model.schema import INTEGER, table
from poly_pipeline.store import files, listing, parquet
from poly_pipeline.store.lake import Lake
from poly_pipeline.store.listing import Listing
from poly_pipeline.store.parts import Part
from poly_pipeline.store.table import StoredTable

TABLE = table("table", "", ("n", INTEGER, ""), files=("?/?.parquet",))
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
        processes = [Listing(folder, TABLE.files, Path(root, "stamp"), Path(root, "index")) for _ in range(2)]

        def seen_by(process):
            return {part.name: part.rows for part in process.list_files("a run").parts}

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
                    files.replace(folder / name, parquet.encode(rows, {"format": 2, "inputs": " " * 1000 * number}))
                    truth[name] = number
                if action == "write and die":
                    raise KeyboardInterrupt
        assert [seen_by(process) for process in processes] == [truth, truth]


def test_a_run_lists_the_folder_once_and_still_notices_a_deletion_by_hand(tmp_path, monkeypatch):
    stored, listed, scandir = StoredTable(Lake(tmp_path, for_one_run=True), TABLE), [], os.scandir

    def add(number):
        with stored.transaction() as transaction:
            transaction.write(Part(f"a/{number}.parquet"), pl.DataFrame({"n": [number]}))
        return len(stored.parts())

    add(0)
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    assert [add(number) for number in range(1, 4)] == [2, 3, 4]
    assert listed == []

    stored.path("a/0.parquet").unlink()
    assert len(StoredTable(Lake(tmp_path, for_one_run=True), TABLE).parts()) == len(stored.parts()) == 3
    stored.path("a/1.parquet").unlink()
    monkeypatch.setattr(listing, "LOOK_EVERY", 0)
    assert len(stored.parts()) == 2
