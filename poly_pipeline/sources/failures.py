"""The ways in which a request fails. Each asks for another answer: wait, ask for less, or give up."""

from poly_pipeline.base.errors import ServiceFailure


class Transient(Exception):
    """A failure that may pass."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimited(Transient):
    pass


class Unreachable(Transient):
    """No connection was made, so nothing in the request is at fault."""


class TimedOut(Transient):
    pass


class WrongShape(Transient):
    """A whole reply that is not what the service sends. A gateway can do that once; a wrong URL does it always."""


class Refused(ServiceFailure):
    """A refusal that sending the same request again will not change."""


class Denied(Refused):
    """A refusal of who asks, so that no other request would fare better."""


class NeedsAddress(Denied):
    """The source gives only the logs of contracts that are named."""


class TooOld(Denied):
    """The node no longer has that block, or its state."""


class Stopped(Exception):
    """The run was interrupted while this thread waited."""
