"""The Python packages must handle each hook that the catalogue lets plugins decide."""

import pytest
import yaml

from hookwire_hermes._directives import _BUILDERS
from hookwire_host._directives import _PARSERS
from rig import ROOT


@pytest.mark.parametrize("handled", [_BUILDERS, _PARSERS], ids=["bridge", "runner"])
def test_each_hook_with_powers_has_its_directive(handled):
    hooks = yaml.safe_load((ROOT / "proto/catalogue.yaml").read_text())["hooks"]
    with_powers = {
        name for name, hook in hooks.items() if "veto" in hook or "transform" in hook
    }
    assert handled.keys() == with_powers
