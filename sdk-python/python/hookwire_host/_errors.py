"""The host's own errors. None of their messages quotes a payload."""


class CannotLoad(Exception):
    """Its message gives the cause and the remedy, and completes "Cannot load the Hermes plugin NAME:"."""


class NotInSidecar(RuntimeError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} needs Hermes's own process; if the plugin depends on it, leave the plugin in Hermes")


class MalformedDirective(ValueError):
    """A callback returned something that may be meant as a verdict, so it must not pass for "nothing to say"."""


class Stuck(RuntimeError):
    """A callback has not returned."""
