"""The ledger checks itself: by laws within each transaction, by its balances, and against a node."""

from poly_pipeline.answers.sql import database as views
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, show_day, show_time
from poly_pipeline.model.events.token_ids import contract_of
from poly_pipeline.model.tables import laws
from poly_pipeline.model.tables.activity import ACTIVITY, UNBOOKED
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.pipeline.run.opening import Run
from poly_pipeline.pipeline.runner import Finding
from poly_pipeline.sources.rpc import Holding, RpcSource
from poly_pipeline.store.checklist import checklist
from poly_pipeline.store.coverage.folder import Coverage, Faulty, faults_in
from poly_pipeline.store.lake import Lake

LAWS = {
    "fills_match_transfers": laws.FILLS_MATCH_TRANSFERS,
    "equal_supply": laws.EQUAL_SUPPLY,
    "payouts_match": laws.PAYOUTS_MATCH,
}
SAMPLE = 200

_NEGATIVE = """
WITH born AS (
    SELECT token_id, coalesce(born, '1970-01-01') AS born FROM _complete_tokens
    WHERE coalesce(born, '1970-01-01') >= $day::TIMESTAMPTZ
), days AS (
    SELECT wallet, token_id, born, date,
        sum(shares::DECIMAL(38, 6)) OVER (PARTITION BY wallet, token_id ORDER BY date) AS held
    FROM balance_changes JOIN born USING (token_id) WHERE date >= $day::DATE
), negative AS (
    SELECT wallet, min(born) AS born, min(date) AS date FROM days WHERE held < 0 GROUP BY wallet, token_id
)
SELECT count(*), min(wallet), epoch(min(born))::BIGINT, epoch(max(date))::BIGINT FROM negative
"""
_SAMPLE = f"""
FROM (
    SELECT wallet, token_id, (_exact_sum(shares) * 1000000)::HUGEINT FROM balance_changes
    SEMI JOIN _complete_tokens USING (token_id) GROUP BY ALL
) USING SAMPLE {SAMPLE}
"""


def describe_fault(lake: Lake, law: str, faulty: Faulty) -> str:
    count, example, (start, end) = faulty
    if law == UNBOOKED:
        return (
            f"{count:,} transactions, such as {example}, hold {UNBOOKED}. They are kept raw. Their shares have "
            "the kind `unclear`, and count at the price of their time."
        )
    return (
        f"{count:,} transactions, such as {example}, break the law that {law}. A log is probably missing: "
        f"{lake.command(f'verify --repair --start {start} --end {end}')} fetches the time around that one again."
    )


def law_holds(law: str, run: Run) -> Finding:
    if found := faults_in(run.coverage().parts(ACTIVITY)).get(law):
        return Finding(False, describe_fault(run.lake, law, found), {"transactions": found.transactions})
    return Finding(True, "No transaction breaks it.", {"transactions": 0})


def no_negative_balance(run: Run) -> Finding:
    """Only for tokens whose whole history lies in the new days, so that the cost follows the new data.

    A folder with a focus is small, and has few days on which a token is both created and moved, so there it is for all.
    """
    with checklist(run.lake, "negative_balances", days := run.coverage().parts(BALANCE_CHANGES)) as done:
        pending = done.pending()
        since = pending[0].day if pending and not run.focus else 0
        finding = (
            negative_balances(run.lake, since, run.settings.memory)
            if pending
            else Finding(True, "There are no new days.")
        )
        for day in days if finding.passed else ():
            done.tick(day)
    return finding


def negative_balances(lake: Lake, since: int = 0, memory: int | None = None) -> Finding:
    with views.connect_to_lake(lake, since=since, memory=memory) as tables:
        tables.narrow_to_wallets()
        ((count, wallet, born, last_day),) = tables.sql(_NEGATIVE, day=show_day(since)).fetchall()
    if count:
        holding = Coverage(lake).folder_time
        start, end = max(born - DAY, holding[0].start), min(last_day + DAY, holding[-1].end)
        cure = lake.command(f"verify --repair --start {start} --end {end}")
        return Finding(
            False,
            f"{count:,} balances are negative, such as one of {wallet}. A transfer is missing: {cure} fetches the time "
            "in which it can lie again.",
            {"balances": count},
        )
    first = max(since, Coverage(lake).ledger_whole_since())
    older = f" Tokens from before {show_time(first)} UTC need their earlier history, and were not checked." * (
        first > 0
    )
    return Finding(True, f"No balance is negative.{older}", {"balances": 0})


def compare_with_node(run: Run) -> tuple[int, list[tuple[str, str, int, int]]]:
    """How many complete balances were sampled, and those that differ: wallet, token, ours and the chain's."""
    coverage = run.coverage()
    if not (holding := coverage.held(BALANCE_CHANGES)):
        raise PipelineError(f"The folder has no balances. {run.lake.command('sync --ledger')} makes them.")
    with views.connect_to_lake(run.lake) as tables:
        tables.narrow_to_wallets()
        sample = tables.sql(_SAMPLE).fetchall()
    node = RpcSource(run.settings)
    node.head()
    ours = {Holding(contract_of(token), wallet, token): shares for wallet, token, shares in sample}
    theirs = node.balances(list(ours), node.block_at(holding[-1].end) - 1)
    return len(sample), [
        (each.wallet, str(each.token), shares, theirs[each]) for each, shares in ours.items() if shares != theirs[each]
    ]
