"""The two origins whose rows are not logs, as a part's footer names them."""

IMPORT = "import"  # a row from a CSV file has no key, and one from an archive no transaction hash
SUBGRAPH = "goldsky"  # a row's key is its id in the subgraph

V1_ARCHIVE, V2_ARCHIVE = "hf://datasets/TimeSeventeen/Polymarket-v1", "hf://datasets/TimeSeventeen/Polymarket-v2"
