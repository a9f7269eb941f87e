"""The exceptions that doppio raises. Callers need only `Error`; the subclasses pick the gRPC status."""


class Error(Exception):
    """Any failure of doppio. The message is one line that names the cause."""

    __module__ = "doppio"


class InvalidInput(Error):
    """A tensor does not fit the model: its name, type or shape is wrong, or an index is out of range."""


class Unsupported(Error):
    """The model needs an operator, argument or type that doppio does not implement."""


class LimitExceeded(Error):
    """A run passed a stated limit, such as its memory or its loop count."""


class Cancelled(Error):
    """The caller gave up on a request."""


class DeadlineExceeded(Error):
    """A request passed its deadline."""


class Unavailable(Error):
    """A request was turned away because a queue is full or the server is stopping. It is safe to send again."""


class NotFound(Error):
    """No such model or version is being served."""
