"""`hookwire new`, run outside the checkout.

The tests follow the steps that the command prints, and then those of the manual.
"""

import pytest
import yaml
from steps import (
    assert_refuses_what_it_cannot_read,
    blocks,
    decide,
    passed_the_kit,
    shell,
)

from rig import ROOT, TOOLS
from rig.broker import Broker


@pytest.mark.parametrize(
    ("language", "tests_ran"),
    [
        ("rust", "2 passed"),
        ("python", "Ran 2 tests"),
        pytest.param("node", "pass 2", marks=pytest.mark.node),
        pytest.param("go", "ok  \texample.com/no-force", marks=pytest.mark.go),
    ],
)
def test_a_new_project_builds_and_blocks(language, tests_ran, tmp_path):
    folder = tmp_path / "my projects"
    folder.mkdir()
    _, steps, _, configuration = shell(
        f"hookwire new no-force --lang {language}", folder
    ).split("\n\n")
    if language == "rust":  # Keeps the compiled dependencies from one run to the next.
        cache = TOOLS / "template-target"
        cache.mkdir(exist_ok=True)
        (folder / "no-force" / "target").symlink_to(cache)

    printed = shell(steps, folder)
    assert tests_ran in printed, printed
    assert passed_the_kit(printed), printed

    (tmp_path / "hookwire.yaml").write_text(f"version: 1\n{configuration}")
    assert "no-force" in shell("hookwire check", tmp_path, HOOKWIRE_HOME=str(tmp_path))
    # The same again, with a deadline that a busy machine can keep.
    plugin = yaml.safe_load(configuration)["plugins"]["no-force"]
    plugin["hooks"] = {
        hook: {"role": role, "deadline": "20s"}
        for hook, role in plugin["hooks"].items()
    }
    with Broker({"no-force": plugin}, {"default": ["no-force"]}) as broker:
        assert decide(broker, "terminal", {"command": "git push --force"}) == (
            "block",
            "policy",
            "No forced pushes.",
        )
        verdict = decide(broker, "terminal", {"command": "npm install --force"})[0]
        assert verdict == "allow"
        assert_refuses_what_it_cannot_read(broker, "no-force", "terminal")


def test_the_manual_leads_from_nothing_to_a_block(tmp_path):
    printed = shell(
        "".join(blocks(ROOT / "docs" / "writing-plugins.md")) + "wait", tmp_path
    )
    assert passed_the_kit(printed), printed
    assert "No forced pushes." in printed, printed
