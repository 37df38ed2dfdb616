"""The one way from a question to its answer: list the folder, make a plan, and work the answer out in a session."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from poly_pipeline.answers.folder import Folder, read_folder
from poly_pipeline.answers.planning.needs import Needs
from poly_pipeline.answers.planning.plan import Plan
from poly_pipeline.answers.planning.planner import make_plan
from poly_pipeline.answers.question import Question
from poly_pipeline.answers.scanning.stored_rows import TooLarge
from poly_pipeline.answers.session import Session, open_session
from poly_pipeline.base.notes import CannotKnow, Note
from poly_pipeline.base.spans import END_OF_TIME, to_datetime
from poly_pipeline.store.lake import Lake

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Answer(Generic[P, T]):
    """A function that works an answer out in a session, together with what it needs. `answer` makes one."""

    needs: Needs
    work_out: Callable[Concatenate[Session, P], T]

    def __call__(self, session: Session, /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Work the answer out within another, whose plan must have declared these needs."""
        session.require(self.needs)
        return self.work_out(session, *args, **kwargs)


def answer(needs: Needs) -> Callable[[Callable[Concatenate[Session, P], T]], Answer[P, T]]:
    """Return a decorator that declares what an answer needs, so that it can be passed to `ask`."""
    return lambda work_out: Answer(needs, work_out)


@dataclass(frozen=True)
class Answered(Generic[T]):
    """An answer, with the plan that it was made by and the notes that go with it."""

    value: T
    plan: Plan
    notes: list[Note]


@dataclass(frozen=True)
class Refusal:
    """Why a section of a report could not be given. It stands in that section's place."""

    refused: str


def ask(lake: Lake, question: Question, wanted: Answer[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Answered[T]:
    """Answer a question from the folder as it is now. Further arguments go to the answer's function."""
    return read_folder(lake, lambda folder: ask_folder(folder, question, wanted, *args, **kwargs), question.max_bytes)


def ask_folder(
    folder: Folder, question: Question, wanted: Answer[P, T], /, *args: P.args, **kwargs: P.kwargs
) -> Answered[T]:
    """Answer a question from a folder that has been listed already. Call it within `read_folder`, as `ask` does."""
    plan = make_plan(folder, question, wanted.needs)
    with open_session(plan) as session:
        value = wanted.work_out(session, *args, **kwargs)
        return Answered(value, plan, session.notes)


def or_refusal(work_out: Callable[[], T]) -> T | Refusal:
    """Return a section of a report, or why the folder cannot give it. The rest can then still be shown."""
    try:
        return work_out()
    except (CannotKnow, TooLarge) as error:
        return Refusal(str(error))


def describe(plan: Plan, notes: list[Note]) -> dict[str, Any]:
    """Return an answer's moment, period, basis and notes as plain values, for JSON and for a frame's `attrs`."""
    held = plan.folder.coverage.folder_time
    start = plan.window.start or (held[0].start if held else 0)
    about = {
        "as_of": _iso_time(plan.moment),
        "period": {"start": _iso_time(start), "end": _iso_time(min(plan.window.end, plan.moment))},
        "notes": list(map(asdict, notes)),
        "rests_on": plan.folder.coverage.footing.kind,
    }
    if plan.basis:
        about["basis"] = plan.basis
    if fingerprint := plan.folder.lake.fingerprint:
        about["fingerprint"] = fingerprint
    return about


def _iso_time(second: int) -> str | None:
    return to_datetime(second).isoformat() if 0 < second < END_OF_TIME else None
