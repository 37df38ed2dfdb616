"""From a URL to a page's HTML, or to one of its tables as CSV."""

import hashlib
import re
import time
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import jinja2
from markupsafe import Markup, escape

from poly_pipeline.answers.folder import Folder, read_folder
from poly_pipeline.base.errors import PipelineError, explain
from poly_pipeline.base.spreadsheets import as_csv
from poly_pipeline.explorer import filters
from poly_pipeline.explorer.page import Page, Section, slug
from poly_pipeline.explorer.pages import event, leaderboard, market, overview, search, wallet
from poly_pipeline.explorer.status_line import StatusLine, status_line
from poly_pipeline.explorer.table import Cell
from poly_pipeline.explorer.visit import OF_TABLES, Visit
from poly_pipeline.store.lake import Lake

MOST_ROWS_SHOWN = 1_000
_PAGES = {
    "": overview,
    "leaderboard": leaderboard,
    "search": search,
    "event": event,
    "market": market,
    "wallet": wallet,
}
_KEPT_FOR = 60  # A page is built anew after this many seconds, since a start such as 6h moves with the clock.


@dataclass
class BuiltPage:
    """A page, with what stands around it: the status line and the choices of period and tag."""

    page: Page
    status: StatusLine | None = None
    periods: dict[str, Visit] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)


class Shown(NamedTuple):
    """A table's cells in the order, and in the number, that the URL asks for."""

    order: str | None
    rows: list[list[Cell]]


class Site:
    """Renders the pages of one folder, and keeps the last few."""

    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        # With the cache, sorting a table or downloading it asks no question again.
        self._kept = lru_cache(4)(self._build)
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
        )
        self._templates.filters["with_code"] = _with_code
        self._templates.globals.update(shown=_shown, with_table_option=_with_option, MOST_ROWS_SHOWN=MOST_ROWS_SHOWN)

    def version(self) -> str:
        """Return a digest that changes whenever the folder does."""
        try:
            return hashlib.sha256(self._lake.change_mark()).hexdigest()
        except PipelineError:  # A published folder cannot be reached, which the page itself then says.
            return "unknown"

    def html(self, visit: Visit) -> str:
        """Return the page that the visit asks for."""
        version = self.version()
        built = self._built(visit, version)
        return self._templates.get_template("page.html").render(vars(built), visit=visit, version=version)

    def csv(self, visit: Visit) -> tuple[str, bytes]:
        """Return the name and the content of a CSV file with all rows of the section that `download` names."""
        page, key = self._built(visit, self.version()).page, visit.get("download")
        section = next((each for each in page.sections if each.key == key), Section(""))
        if section.table:
            rows = section.table.whole(_option(visit, "sort", section))
        elif section.chart:
            rows = section.chart.rows
        elif section.download is not None:
            rows = section.download
        else:
            raise PipelineError(section.refusal or page.refusal or f"This page has no table {key!r}.")
        chosen = (f"{name} {value}" for name, value in visit.parameters if name not in (*OF_TABLES, "id"))
        return slug(" ".join([page.title[:60], section.key, *chosen]))[:200] + ".csv", as_csv(rows)

    def _built(self, visit: Visit, version: str) -> BuiltPage:
        return self._kept(visit.changed(dict.fromkeys(OF_TABLES)), version, time.time() // _KEPT_FOR)

    def _build(self, visit: Visit, *_: object) -> BuiltPage:
        """Build a page from one listing of the folder. The other arguments only tell the cache when to build anew."""
        title = visit.path.title() or "Overview"

        def build_from(folder: Folder) -> BuiltPage:
            page = Page(title)
            try:
                _PAGES[visit.path].build(page, folder, visit)
            except PipelineError as error:
                page.refusal = str(error)
            # A folder of some markets lacks the other markets of any tag.
            offers_tags = visit.takes("tag") and page.offers_tags and not folder.focus.markets
            tags = filters.common_tags(folder) if offers_tags else []
            periods = filters.periods(visit, folder) if page.offers_periods else {}
            return BuiltPage(page, status_line(folder, page), periods, tags)

        try:
            return read_folder(self._lake, build_from)
        except (PipelineError, OSError) as error:
            return BuiltPage(Page(title, refusal=explain(error)))


def _option(visit: Visit, name: str, section: Section) -> str | None:
    """Return this section's value of `sort` or `rows`. In the URL each names its table, as in sort=movers.-move."""
    return {key: value for key, _, value in (each.partition(".") for each in visit.each(name))}.get(section.key)


def _with_option(visit: Visit, name: str, section: Section, value: object) -> str:
    others = (each for each in visit.parameters if each[0] != name or each[1].partition(".")[0] != section.key)
    return Visit(visit.path, (*others, (name, f"{section.key}.{value}"))).url


def _shown(visit: Visit, section: Section) -> Shown:
    assert section.table
    order, count = _option(visit, "sort", section), _option(visit, "rows", section) or ""
    most = min(int(count), MOST_ROWS_SHOWN) if re.fullmatch("[0-9]{1,9}", count) else section.table.at_first
    rows = section.table.in_order(order).head(most).to_dicts()
    return Shown(order, [[column.cell(row) for column in section.table.columns] for row in rows])


def _with_code(text: str) -> Markup:
    """Return a message as HTML, with each command between backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))
