from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from poly_pipeline.base.errors import explain
from poly_pipeline.pipeline.poly_data import overwriter
from poly_pipeline.pipeline.poly_data.overwriter import Overwriter

FULL_DISK = Path("/dev/full")

numbers = st.lists(st.sampled_from([1, 12]), max_size=7)


def lines(values):
    return b"".join(b"%d\n" % value for value in values)


@given(numbers, st.lists(numbers, max_size=3))
def test_the_file_ends_up_as_the_new_rows_whatever_it_held(tmp_path_factory, old, sections):
    (path := tmp_path_factory.mktemp("csv") / "rows.csv").write_bytes(lines(old))
    with pytest.MonkeyPatch.context() as patch, path.open("r+b") as file:
        patch.setattr(overwriter, "ROWS_IN_A_PIECE", 2)
        writer, written = Overwriter(file, None), b""
        for section in sections:
            writer.write_rows(pl.DataFrame({"number": section}))
            written += lines(section)
            assert file.tell() == len(written)
        writer.cut()
    assert path.read_bytes() == written


@pytest.mark.skipif(not FULL_DISK.exists(), reason="this system has no device that is always full")
def test_a_full_disk_is_named_as_such():
    with pytest.raises(OSError, match="No space") as stopped, FULL_DISK.open("r+b") as file:
        writer = Overwriter(file, None)
        writer.cut()
        writer.write_rows(pl.DataFrame({"number": [1]}))
    assert explain(stopped.value).startswith("The disk is full")
