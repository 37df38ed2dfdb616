"""Today's answers on a released folder, beside those that the release gave."""

import io

import pandas as pd

from poly_pipeline import Reader
from poly_pipeline.store.lake import Lake


def now_and_then(folder, call, text, format_version):
    """As text. Before format 3, markets are those that are stored, with what came after the folder's end."""
    reader, then = Reader(folder), pd.read_csv(io.StringIO(text), dtype=str)
    found = getattr(reader, call)()
    if call in ("fills", "trades") and (wallets := Lake(folder).manifest().focus.wallets):
        then = then[then["maker"].isin(wallets)].reset_index(drop=True)  # the release listed both sides
    if call == "markets" and format_version < 3:
        stored = reader.table("markets").collect().to_pandas().set_index("market_id").loc[found["market_id"]]
        is_later = found["updated_at"].isna().to_numpy() | (stored["closed_at"] >= found.attrs["as_of"]).to_numpy()
        found = found[then.columns]
        found[is_later] = stored.reset_index()[found.columns][is_later]
    now = pd.read_csv(io.StringIO(found.to_csv(index=False)), dtype=str)[then.columns]
    if call == "positions":  # the release knew payouts from after the folder's end
        is_early, marked = now["resolved"] != then["resolved"], ["mark", "resolved", "pnl_usd"]
        assert (then[is_early]["resolved"] == "True").all()
        then.loc[is_early, marked] = now.loc[is_early, marked]
    if call == "statement":  # the release counted a sampled price from the start of its interval
        marked = ["pnl_usd", "transferred_usd", "closing_usd", "positions_usd", "time_weighted_return"]
        pd.testing.assert_frame_equal(now[marked].astype(float), then[marked].astype(float), rtol=0.05, atol=1)
        now, then = now.drop(columns=marked), then.drop(columns=marked)
    if "flag" in then:  # the release valued a transfer at its day's close
        now, then = (rows[~then["flag"].str.contains("transfer", na=False)] for rows in (now, then))
    return now, then
