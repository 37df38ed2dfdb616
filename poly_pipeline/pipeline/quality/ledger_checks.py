"""The ledger checks itself: by laws within each transaction, by its balances, and against a node."""

from poly_pipeline.answers.sql.public_views import open_for_checks
from poly_pipeline.base.errors import PipelineError
from poly_pipeline.base.spans import DAY, show_day, show_time
from poly_pipeline.model.events.token_ids import contract_of
from poly_pipeline.model.tables import laws
from poly_pipeline.model.tables.activity import ACTIVITY, UNBOOKED
from poly_pipeline.model.tables.balance_changes import BALANCE_CHANGES
from poly_pipeline.pipeline.run.run import Run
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
    """Return a message about the transactions that break one of the ledger's laws, with the cure if there is one."""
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
    """Check that no stored transaction breaks this law of the ledger."""
    if found := faults_in(run.coverage().parts(ACTIVITY)).get(law):
        return Finding(False, describe_fault(run.lake, law, found), {"transactions": found.transactions})
    return Finding(True, "No transaction breaks it.", {"transactions": 0})


def no_negative_balance(run: Run) -> Finding:
    """Check the balances of the tokens that were created in the new days, so that the cost follows the new data.

    In a folder with a focus all tokens are checked. It is small, and few of its tokens are created and moved in a day.
    """
    days = run.coverage().parts(BALANCE_CHANGES)
    with checklist(run.lake, "negative_balances", days) as done:
        pending = done.pending()
        if pending:
            finding = negative_balances(run.lake, 0 if run.focus else pending[0].day, run.settings.memory)
        else:
            finding = Finding(True, "There are no new days.")
        if finding.passed:
            for day in days:
                done.tick(day)
    return finding


def negative_balances(lake: Lake, since: int = 0, memory: int | None = None) -> Finding:
    """Check that no wallet's balance falls below 0, in the tokens that were created from the midnight `since` on."""
    with open_for_checks(lake, since, memory) as database:
        ((count, wallet, born, last_day),) = database.relation(_NEGATIVE, day=show_day(since)).fetchall()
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
    text = "No balance is negative."
    if first > 0:
        text += f" Tokens from before {show_time(first)} UTC need their earlier history, and were not checked."
    return Finding(True, text, {"balances": 0})


def compare_with_node(run: Run) -> tuple[int, list[tuple[str, str, int, int]]]:
    """Compare a sample of balances with a node's, and return its size and the differences.

    Each difference is a wallet, a token, our shares and the chain's.
    """
    coverage = run.coverage()
    if not (holding := coverage.held(BALANCE_CHANGES)):
        raise PipelineError(f"The folder has no balances. {run.lake.command('sync --ledger')} makes them.")
    with open_for_checks(run.lake) as database:
        sample = database.relation(_SAMPLE).fetchall()
    node = RpcSource(run.settings)
    node.head()
    ours = {Holding(contract_of(token), wallet, token): shares for wallet, token, shares in sample}
    theirs = node.balances(list(ours), node.block_at(holding[-1].end) - 1)
    return len(sample), [
        (each.wallet, str(each.token), shares, theirs[each]) for each, shares in ours.items() if shares != theirs[each]
    ]
