"""Asks Hermes which profile the current thread is working for.

Hermes identifies a profile by its home folder: `profiles/NAME` for a named profile, and
any other folder for `default`. These functions run for nearly every hook, so they cache
what they derive from paths.
"""

import functools
import os
from pathlib import Path

from hookwire_hermes._compat.internals import find


def is_multiplexed() -> bool:
    """Returns whether this process is a gateway that serves several profiles."""
    is_active = find("agent.secret_scope", "is_multiplex_active")
    return is_active is not None and bool(is_active())


def trusted_profile() -> str:
    """Returns the profile that Hermes reports, or the empty string if it may be wrong.

    Outside any scope, a multiplexed gateway reports its own home for every profile.
    """
    if is_multiplexed():
        return scoped_profile()
    return home_profile()


def home_profile() -> str:
    """Returns the profile that this thread is scoped to, or else the process's own."""
    return scoped_profile() or _process_profile(os.environ.get("HERMES_HOME"))


def scoped_profile() -> str:
    """Returns the profile that this thread is scoped to, or the empty string."""
    get_override = find("hermes_constants", "get_hermes_home_override")
    if get_override is None:
        return ""
    home = get_override()
    if not home:
        return ""
    return profile_at(home)


@functools.lru_cache(maxsize=16)
def _process_profile(_hermes_home_variable: str | None) -> str:
    """Returns the profile of the process's home. The argument is only the cache key.

    Hermes builds a Path on each call, which would be a third of an observed hook's
    cost.
    """
    get_hermes_home = find("hermes_constants", "get_hermes_home")
    return profile_at(get_hermes_home())


@functools.lru_cache(maxsize=4096)
def profile_at(home: str | Path) -> str:
    """Returns the name of the profile whose home is this folder."""
    # A profile's folder may be a link to elsewhere, or be reached through a link, so
    # either form of the path can be the one that shows the name.
    for path in (Path(home), Path(home).resolve()):
        if path.parent.name == "profiles":
            return path.name
    return "default"


def homes_of_process(*, with_others: bool) -> dict[str, Path]:
    """Returns the home of the profile at work, by its name.

    `with_others` adds the profiles that a gateway with this home could also serve.
    """
    home = Path(find("hermes_constants", "get_hermes_home")())
    homes = {home_profile(): home}
    if with_others:
        for other in sorted(home.glob("profiles/*/")):
            homes.setdefault(other.name, other)
    return homes


def enter(profile: str, home: Path) -> None:
    """Scopes the present context to a profile for good, unless it is so already."""
    if trusted_profile() != profile:
        find("hermes_constants", "set_hermes_home_override")(str(home))
