"""Every file under `lake/_state/`. None is the truth: between runs any can be deleted or zeroed.

Only just after a kill can a journal and its scratch files be the one copy of some rows, which are then fetched again.
"""

from enum import Enum


class State(Enum):
    """The file's name, with `{}` for whose it is, and what it is for."""

    LOCK = "{}.lock", "Keeps out other writers"
    JOURNAL = "{}.journal.json", "A replacement of parts that is under way"
    STAMP = "{}.stamp", "Changes with the table, so that a run knows when to list it again"
    INDEX = "{}.index.json", "The table's footers, so that thousands of files need not be opened"
    SETTLED = "{}.settled.json", "Up to when a derived table was current, and how the files stood then"
    VERIFIED = "{}.verified.json", "The ranges that `verify` found equal to a source"
    CHECKLIST = "{}.done.json", "The parts that a step or a check has dealt with"
    CSV_OFFSETS = "{}.offsets.json", "Where each part's rows end in a CSV file"
    AWAITED = "{}.awaited", "Which files of a derived table wait for which unknown tokens"
    KEYS = "keys/{}", "Which tokens, markets and wallets each file may hold"
    GAMMA = "gamma.json", "How far each of Gamma's listings has been walked"
    UNKNOWN_TOKENS = "unknown.tokens", "Traded tokens that Gamma does not know, and when to ask again"
    LOOKUPS = "{}.lookups.json", "Facts that are needed from outside the folder, and how far they were searched for"
    POSTPONED = "postponed.json", "Failures that a run reports once its other steps are done"
    TROUBLE = "trouble.json", "Since when updates have failed, and whether POLY_NOTIFY_URL was told"
    MANIFEST_COPY = "manifest.copy.json", "Stands in for a lost `manifest.json`"
    IMPORT = "import/{}", "An import's rows until the whole file is read"
    SCRATCH = "scratch/{}.tmp", "A file before it is renamed into a table"
    STEP_OUTPUTS = "dagster", "What Celery's workers hand each other"

    def name_for(self, owner: str = "") -> str:
        return str(self.value[0]).format(owner)
