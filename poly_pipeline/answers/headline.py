"""The one line that says what an answer rests on. The commands and the explorer both begin with it."""

from poly_pipeline.answers.folder import Folder
from poly_pipeline.answers.planning.basis import BASES
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.base.notes import Note
from poly_pipeline.base.spans import END_OF_TIME, Span, period_in_words, time_in_words

# Unless it is a warning, a note of these kinds only repeats the headline.
_KINDS_IN_THE_HEADLINE = ("focus", "earlier life")


def headline(folder: Folder, plan: Plan | None = None) -> str:
    """Return whose trades an answer counts, in which period, and what its P&L counts. With no plan, the folder's."""
    phrases = [period_of(plan) if plan else _period(folder, Span(0, folder.end))]
    if plan and plan.window.end < plan.moment < END_OF_TIME:
        phrases.append(f"as of {time_in_words(plan.moment)}")
    names_its_subject = plan is not None and _names_what_the_folder_keeps(plan)
    if folder.focus and not names_its_subject:
        phrases.insert(0, str(folder.focus))
    first = ", ".join(phrases)
    sentences = [first[0].upper() + first[1:]]
    if plan and plan.basis:
        sentences.append(BASES[plan.basis].in_short)
    if folder.coverage.manifest.made_up:
        sentences.append("Made-up data")
    if folder.lake.is_published:
        sentences.append(f"Version {folder.lake.fingerprint}")
    return ". ".join(sentences) + "."


def period_of(plan: Plan) -> str:
    """Return an answer's period as a phrase, such as "from 2 Jan 2027 09:23 to 09:48 UTC"."""
    return _period(plan.folder, plan.window & Span(0, plan.moment))


def partial_since(plan: Plan, is_whole: bool) -> str:
    """Return the words that mark a sum as partial, such as " since 2 Jan 2027 09:23", or nothing if it is whole."""
    return "" if is_whole else f" since {time_in_words(plan.folder.coverage.folder_time[0].start)}"


def beyond_the_headline(notes: list[Note]) -> list[Note]:
    """Return the notes that tell the reader something that the headline does not."""
    return [note for note in notes if note.is_warning or note.kind not in _KINDS_IN_THE_HEADLINE]


def _names_what_the_folder_keeps(plan: Plan) -> bool:
    """Return whether the question picks its own wallets, or markets, from those to which the folder is limited."""
    question = plan.question
    if plan.folder.focus.wallets:
        return question.wallet is not None
    return question.market is not None or question.event is not None


def _period(folder: Folder, window: Span) -> str:
    """Return the window as a phrase. One with no start begins with the folder, unless that has all there is."""
    coverage = folder.coverage
    if not coverage.folder_time:
        return "no trades yet"
    period = Span(window.start or coverage.folder_time[0].start, window.end)
    if not period.seconds or (window.start == 0 and folder.focus and coverage.begins_before_its_focus):
        return f"up to {time_in_words(period.end)} UTC"
    return period_in_words(period)
