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
