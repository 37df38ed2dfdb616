"""Failures that a user can act on."""

import errno


class PipelineError(Exception):
    """A failure whose message names the cause and the cure, and holds no secret."""


class ServiceFailure(PipelineError):
    """A service could not be reached, or refused a request."""


class FolderChanged(FileNotFoundError):
    """The folder is no longer as it was listed. The work starts over, just as when a listed file is gone."""


Failures = dict[str, str]  # by asset, why it could not be made

DOCTOR = "`poly-pipeline doctor` checks the services, the network and the folder."


def is_for_the_doctor(error: Exception) -> bool:
    """Return whether `doctor` can help with the error. It cannot with a mistyped name or setting."""
    return isinstance(error, ServiceFailure | OSError)


def with_doctor(message: str, *, helps: bool) -> str:
    """Return the message, and after it the advice to run `doctor` if that helps."""
    return f"{message} {DOCTOR}" if helps else message


def joined(failures: Failures) -> str:
    """Return the failures' messages, each distinct one on a line of its own."""
    return "\n".join(dict.fromkeys(failures.values()))


def explain(error: PipelineError | OSError) -> str:
    """Return the message to show the user for an expected failure."""
    if isinstance(error, PipelineError):
        return str(error)
    place = f" ({error.filename})" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"The disk is full{place}. What was finished is kept. Free some space, move POLY_DATA_DIR to a larger "
            "disk or set POLY_CSV=false, then run again."
        )
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return (
            f"No permission to use a file or folder{place}. Make it writable, close any program that holds it open, "
            "or choose another POLY_DATA_DIR."
        )
    return f"A file could not be used{place}: {error.strerror or error}. Check the path and POLY_DATA_DIR."
