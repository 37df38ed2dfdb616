import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from poly_pipeline.store.lookups.market_table import _places_of

KEYS = st.lists(st.sampled_from([0, 1, 2, 5, 2**63, 2**64 - 1]), max_size=8).map(sorted)


@given(KEYS, KEYS)
def test_every_place_of_a_key_is_found_whichever_list_is_longer(keys, ordered):
    found = _places_of(np.array(keys, np.uint64), np.array(ordered, np.uint64))
    assert set(found.tolist()) == {place for place, key in enumerate(ordered) if key in keys}
