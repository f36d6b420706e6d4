"""The errors that the sidecar raises. None of their messages quotes a payload."""

from typing import NoReturn


class LoadError(Exception):
    """The plugin cannot be loaded.

    The message gives the cause and the remedy, and completes the sentence "Cannot load
    the Hermes plugin NAME:".
    """


class MalformedDirective(ValueError):
    """A callback returned an invalid value, which may have been meant as a block."""


class CallbackStuck(RuntimeError):
    """A callback has run for too long without returning."""


class NotInSidecar(RuntimeError):
    """The plugin used a feature that works only inside Hermes's process."""

    def __init__(self, feature: str) -> None:
        super().__init__(
            f"{feature} needs Hermes's own process; "
            "if the plugin depends on it, leave the plugin in Hermes"
        )


class UnavailableObject:
    """Takes the place of a live object that cannot leave Hermes's process.

    Many plugins receive or store such an object without using it, so only a use of the
    object raises `NotInSidecar`.
    """

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> NoReturn:
        # Modules such as `copy` and `inspect` probe for private and special names, and
        # expect an AttributeError.
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        raise NotInSidecar(f"{self.__name}.{attribute}")

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise NotInSidecar(self.__name)
