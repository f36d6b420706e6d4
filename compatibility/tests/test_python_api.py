"""The Python packages still have all that a release exported.

griffe reads both sides as source, so nothing needs to be built or installed.
"""

from pathlib import Path

import griffe
import pytest

CURRENT = Path(__file__).parent.parent.parent / "sdk-python" / "python"

Item = griffe.Object | griffe.Alias


def load(package: str, folder: Path) -> Item:
    return griffe.load(
        package, search_paths=[folder], try_relative_path=False, allow_inspection=False
    )


def tuple_fields(item: Item) -> list[str]:
    """The fields of a named tuple in their order, or nothing for any other item."""
    if isinstance(item, griffe.Alias):
        item = item.final_target
    if not isinstance(item, griffe.Class):
        return []
    if not any(str(base).endswith("NamedTuple") for base in item.bases):
        return []
    fields = []
    for name, member in item.members.items():
        if member.is_attribute and "property" not in member.labels:
            fields.append(name)
    return fields


def is_of_private_bases(breakage: griffe.Breakage) -> bool:
    """A private base may be renamed. Griffe still checks each member that it gave."""
    return breakage.kind is griffe.BreakageKind.CLASS_REMOVED_BASE and all(
        str(base).rpartition(".")[2].startswith("_") for base in breakage.old_value
    )


@pytest.mark.parametrize("package", ["hookwire", "hookwire_hermes"])
def test_no_name_or_signature_is_broken(release: Path, package: str) -> None:
    released = load(package, release / "python")
    current = load(package, CURRENT)
    breakages = [
        breakage.explain()
        for breakage in griffe.find_breaking_changes(released, current)
        if not is_of_private_bases(breakage)
    ]
    assert not breakages, "\n".join(breakages)


def test_every_name_is_still_exported(release: Path) -> None:
    """Type checkers and `import *` see only the names in `__all__`."""
    released = load("hookwire", release / "python")
    current = load("hookwire", CURRENT)
    assert released.exports
    for name in released.exports:
        assert name in (current.exports or [])


def test_named_tuples_keep_their_order(release: Path) -> None:
    """Callers build and unpack a named tuple by position, and griffe does not compare
    the order of attributes.
    """
    released = load("hookwire", release / "python")
    current = load("hookwire", CURRENT)
    for export in released.exports or []:
        name = str(export)
        fields = tuple_fields(released[name])
        if fields:
            assert tuple_fields(current[name]) == fields, name
