"""The table of wallets' public names."""

from poly_pipeline.model.schema import TEXT, TIME, table

PROFILES_FILE = "profiles.parquet"
PROFILES = table(
    "profiles",
    "One row per wallet whose public name was looked up: the leaders by P&L, loss and volume, and a focus's own.",
    ("wallet", TEXT, "The wallet's address."),
    ("name", TEXT, "Its name on Polymarket. Its owner chose that, so it proves nothing. Null if it has none."),
    ("checked_at", TIME, "When it was last looked up."),
    files=(PROFILES_FILE,),
)
