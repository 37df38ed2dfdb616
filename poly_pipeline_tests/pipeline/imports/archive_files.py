"""Fills written as the public archives are described."""

import polars as pl


def archive_rows(fills, v1=True):
    rows = []
    for fill in fills:
        buys = fill.maker_asset_id == 0
        cash, shares = (fill.maker_amount, fill.taker_amount)[:: 1 if buys else -1]
        row = {
            "id": f"137_{fill.block}_{fill.log_index}",
            "block_timestamp" if v1 else "timestamp": fill.second,
            "maker": fill.maker,
            "taker": fill.taker,
            "maker_direction": "BUY" if buys else "SELL",
            "taker_direction": "SELL" if buys else "BUY",
            "token_asset_id": str(fill.maker_asset_id or fill.taker_asset_id),
            # Multiplying leaves some amounts one float step off, as the archives do.
            "token_amount": shares * 1e-6,
            "usdc_amount": cash * 1e-6,
            "price": cash / shares if shares else 0.0,
            "fee_usdc": fill.fee * 1e-6,
        }
        if v1:
            row |= {"maker_asset_id": str(fill.maker_asset_id), "taker_asset_id": str(fill.taker_asset_id)}
        else:
            row |= {"order_hash": fill.order_hash, "builder": "0x" + "0" * 64, "metadata": "0x" + "0" * 64}
        rows.append(row)
    return pl.DataFrame(rows)


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows.write_parquet(path, row_group_size=70)
    return path


def write_archive(path, fills, v1=True):
    return save(path, archive_rows([fill for fill in fills if fill.is_v1 == v1], v1))
