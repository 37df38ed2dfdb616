"""What an event is: a table, and the kinds of log that fill it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import polars as pl

from poly_pipeline.base.spans import Span, union
from poly_pipeline.model import schema
from poly_pipeline.model.events import words
from poly_pipeline.model.events.contracts import Contract
from poly_pipeline.model.events.signatures import Argument, arguments_of
from poly_pipeline.model.focus import Focus, FolderKind
from poly_pipeline.model.schema import INTEGER, TEXT, Table

KEY = ("block_number", "log_index")
AT = (pl.col("block_number") * 2**24 + pl.col("log_index")).alias("at")  # that key as one number
ITEM = ("item", INTEGER, "Place of this row in its log, which holds several.")
EMITTER = "address"  # Beside the arguments, a log's columns can read this one: the contract that logged it.


class Among(NamedTuple):
    """A filter on a log's topics: only logs whose indexed `argument` is one of some addresses are wanted.

    Those are fixed contracts, the folder's payers of rewards, or the stored keys of another event's fact. A range that
    was fetched before one of them was known is fetched again.
    """

    argument: str
    addresses: 'tuple[Contract, ...] | Literal["payers"] | Event'
    # On a JSON-RPC node each filter takes a request. So where it leaves out few logs, those are fetched and dropped.
    is_sent_to_the_source: bool = True

    def contracts(self, payers: Iterable[str]) -> tuple[Contract, ...]:
        """Return the addresses in a folder with these payers. Another event's facts are not known here."""
        if self.addresses == "payers":
            return tuple(Contract(payer, payer) for payer in payers)
        return self.addresses if isinstance(self.addresses, tuple) else ()


@dataclass(frozen=True, eq=False)
class Log:
    """One kind of log. In `signature` a star marks an indexed argument: `Paid(address* to, uint256 amount)`.

    `columns` makes the table's columns from the arguments, through `words`. A log with a null in any of them is
    odd, and is kept aside. The lists named in `one_row_per` give a row for each element, or one for none. A
    declaration that does not fit the signature raises ValueError.
    """

    contracts: tuple[Contract, ...]
    signature: str
    columns: Mapping[str, pl.Expr]
    one_row_per: tuple[str, ...] = ()
    wallets: tuple[str, ...] = ()  # indexed arguments, each also a column, by which a folder of wallets asks for it
    only: Among | None = None
    may_be_null: tuple[str, ...] = ()  # A null in one of these columns does not make a log odd.

    def __post_init__(self) -> None:
        for argument, form in self.reads:
            if form not in argument.forms:
                fitting = " or ".join(f"{each}()" for each in argument.forms) or "no form"
                kind = f"an indexed {argument.kind}" if argument.is_indexed else argument.kind
                raise ValueError(f"In {self.signature}, {argument.name} is {kind}: {fitting} reads it, not {form}().")
        indexed_addresses = [each.name for each in self.arguments if each.is_indexed and each.kind == "address"]
        for name in (*self.wallets, self.only.argument) if self.only else self.wallets:
            if name not in indexed_addresses:
                raise ValueError(f"{self.signature} has no indexed address {name} by which to ask for it.")
        if self.only and isinstance(self.only.addresses, Event) and self.place_of(self.only.argument) > 1:
            raise ValueError(f"In {self.signature}, only the first indexed argument can be among an event's facts.")

    @cached_property
    def arguments(self) -> list[Argument]:
        return arguments_of(self.signature)

    def place_of(self, argument: str) -> int:
        """Return the position of an indexed argument among the log's topics."""
        return 1 + [each.name for each in self.arguments if each.is_indexed].index(argument)

    @cached_property
    def reads(self) -> list[tuple[Argument, words.Form]]:
        """The arguments that `columns` reads, each with the form in which it is read."""
        named = {name for column in self.columns.values() for name in column.meta.root_names()}
        possible = {words.column_name(each.name, form): (each, form) for each in self.arguments for form in words.Form}
        if unknown := sorted(named - possible.keys() - {EMITTER}):
            raise ValueError(f"{self.signature} has no argument {unknown[0].partition(' ')[0]}.")
        return [pair for name, pair in possible.items() if name in named]

    @cached_property
    def topic(self) -> str:
        """The hash of the signature, which is the first topic of every such log."""
        canonical = f"{self.signature.partition('(')[0]}({','.join(each.kind for each in self.arguments)})"
        return "0x" + words.keccak256(canonical.encode()).hex()


class Fact(NamedTuple):
    """The mark of an event whose rows a folder also needs from outside its time or focus.

    Such rows are looked up by the key in `column`.
    """

    column: str
    is_topic: bool = True  # the key is the first indexed argument; if not, a lookup must fetch every row
    telling: str | None = None  # where only some rows tell the fact: a column that the others leave null
    # One key's row can sometimes tell another key's fact too. `related_keys` returns the keys whose rows can tell a
    # key's fact, including that key. `implied_keys` returns the further keys whose facts some given rows do tell.
    related_keys: Callable[[str], list[str]] = lambda key: [key]
    implied_keys: Callable[[pl.DataFrame], set[str]] = lambda rows: set()

    @property
    def is_told(self) -> pl.Expr:
        """An expression that is true for the rows that tell the fact."""
        return pl.col(self.telling or self.column).is_not_null()

    def keys_told_by(self, rows: pl.DataFrame) -> set[str]:
        """Return the keys whose facts these rows tell, directly or by implication."""
        return {*rows.filter(self.is_told)[self.column], *self.implied_keys(rows)}


@dataclass(frozen=True, eq=False)
class Event:
    """A stored table, the kinds of log that fill it, and the rules for which folders fetch it and how."""

    table: Table
    logs: tuple[Log, ...]
    is_ledger: bool = False  # kept only with POLY_LEDGER
    prices_markets: bool = False  # a folder of markets keeps it even without the ledger, for its pool trades
    emitter: str = "contract"  # the column for the address that logged it
    lifetime: Span | None = None  # when it can happen, where that is not just its contracts' lives
    fact: Fact | None = None
    looked_up_in: FolderKind = "wallets"  # A folder of this kind only looks the fact up, and fetches none of its time.
    kept_for: tuple[FolderKind, ...] = ("everyone", "wallets", "markets")
    is_per_wallet: bool = False  # it comes with no shares, so a folder of wallets asks for it by itself

    def __post_init__(self) -> None:
        for log in self.logs:
            if unknown := sorted(log.columns.keys() - self.table.schema.keys()):
                raise ValueError(f"{log.signature} fills the column {unknown[0]}, which {self.name} does not have.")

    @property
    def name(self) -> str:
        return self.table.name

    @cached_property
    def contracts(self) -> tuple[Contract, ...]:
        return tuple(dict.fromkeys(contract for log in self.logs for contract in log.contracts))

    @cached_property
    def waits_for(self) -> "Event | None":
        """The event whose stored facts give the addresses that this one's filter lets through, if there is one."""
        sources = (log.only.addresses for log in self.logs if log.only)
        return next((each for each in sources if isinstance(each, Event)), None)

    def is_only_looked_up(self, focus: Focus) -> bool:
        """Return whether a folder with this focus only looks rows up, since they lie in other people's transactions."""
        return self.fact is not None and focus.kind == self.looked_up_in

    @property
    def live(self) -> list[Span]:
        """The time in which the event can happen."""
        return [self.lifetime] if self.lifetime else union(contract.life for contract in self.contracts)

    @property
    def key(self) -> list[str]:
        """The columns that identify a row."""
        if ITEM[0] in self.table.schema:
            return [*KEY, ITEM[0]]
        return list(KEY)


def event_table(
    name: str, description: str, *columns: tuple[str, pl.DataType, str], indexed: Iterable[str] = (), version: int = 1
) -> Table:
    """Return an event's table: the columns that say where and when a log was made, and then these."""
    place = (
        schema.TIMESTAMP,
        ("block_number", INTEGER, "Polygon block."),
        ("log_index", INTEGER, "Place of the log in its block."),
        ("contract", TEXT, "Address of the contract that logged it."),
        ("transaction_hash", TEXT, "The transaction, as lower-case hex."),
    )
    return schema.table(name, description, *place, *columns, indexed=tuple(indexed), version=version)
