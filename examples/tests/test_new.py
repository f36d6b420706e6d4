"""`hookwire new`, run outside the checkout.

The tests follow the steps that the command prints, and then those of the manual.
"""

import re
import shutil

import pytest
import yaml
from steps import (
    EXAMPLES,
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
def test_a_raw_project_builds_and_blocks(language, tests_ran, tmp_path):
    folder = tmp_path / "my projects"
    folder.mkdir()
    _, steps, _, configuration = shell(
        f"hookwire new no-force --lang {language} --raw", folder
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


@pytest.mark.parametrize(
    ("language", "tests_ran"),
    [
        ("rust", "2 passed"),
        ("python", "Ran 2 tests"),
        pytest.param("typescript", "fail 0", marks=pytest.mark.node),
        pytest.param("go", "ok  \t", marks=pytest.mark.go),
    ],
)
def test_a_project_on_an_sdk_is_tested_watched_and_added(language, tests_ran, tmp_path):
    folder = tmp_path / "my projects"
    folder.mkdir()
    written = shell(f"hookwire new no-force --lang {language}", folder)
    _, steps, _, further_steps = written.split("\n\n")
    dev, add = further_steps.splitlines()
    # The project and its installed copy share their compiled dependencies.
    variables = {
        "CARGO_BUILD_BUILD_DIR": str(TOOLS / "template-build"),
        "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
    }
    printed = shell(steps, folder, **variables)
    assert tests_ran in printed, printed
    assert passed_the_kit(printed), printed

    # The deadlines are made ones that a busy machine can keep.
    project = folder / "no-force"
    printed = shell(dev.replace(" -- ", " --deadline 60s -- "), project, **variables)
    assert "->  block: No forced pushes." in printed, printed
    assert printed.endswith("2 deliveries, no failure.\n"), printed
    manifest = project / "hookwire-plugin.yaml"
    manifest.write_text(manifest.read_text().replace("veto,", "veto, deadline: 20s,"))

    with Broker({}, {"default": []}, budgets={"pre_tool_call": "30s"}) as broker:
        home = str(broker.home)
        shell(f"echo y | {add}", project, HOOKWIRE_HOME=home, **variables)
        forced = decide(broker, "terminal", {"command": "git push --force"})
        assert forced == ("block", "policy", "No forced pushes.")
        assert decide(broker, "terminal", {"command": "git push"})[0] == "allow"
        assert_refuses_what_it_cannot_read(broker, "no-force", "terminal")


def test_the_sdk_replaces_only_a_folder_that_it_has_written(tmp_path):
    shell("hookwire sdk go && touch hookwire-sdk/old && hookwire sdk go", tmp_path)
    assert not (tmp_path / "hookwire-sdk/old").exists()
    printed = shell("mkdir hookwire && ! hookwire sdk python", tmp_path)
    assert "this command has not written it" in printed


def test_the_python_example_follows_its_readme(tmp_path):
    example = EXAMPLES / "plugins/untrusted-content"
    shutil.copytree(example, tmp_path / "copy")
    with Broker({}, {"default": []}) as broker:
        steps = "".join(blocks(example / "README.md"))
        assert "Ran 4 tests" in shell(
            steps, tmp_path / "copy", HOOKWIRE_HOME=str(broker.home)
        )
        assert broker.plugin("default", "untrusted-content")["state"] == "ready"


def test_the_page_on_sharing_is_true(tmp_path):
    page = (ROOT / "docs/sharing.md").read_text()
    (session,) = re.findall(r"```console sharing\n(.*?)```", page, re.DOTALL)
    (tmp_path / "hermes/profiles/work").mkdir(parents=True)
    homes = {
        "HOOKWIRE_HOME": str(tmp_path / "h"),
        "HERMES_HOME": str(tmp_path / "hermes"),
    }
    for step in session.split("$ ")[1:]:
        command, *expected = step.splitlines()
        printed = shell(command, tmp_path, **homes)
        assert all(line.removesuffix("…") in printed for line in expected), printed

    (manifest,) = re.findall(r"```yaml manifest\n(.*?)```", page, re.DOTALL)
    (tmp_path / "hookwire-plugin.yaml").write_text(manifest)
    command = """! hookwire add . --config '{"project": "A"}'"""
    assert "read the variable TRACKER_TOKEN" in shell(command, tmp_path, **homes)


def test_the_manual_leads_from_nothing_to_a_block(tmp_path):
    printed = shell("".join(blocks(ROOT / "docs" / "writing-plugins.md")), tmp_path)
    assert passed_the_kit(printed), printed
    assert "No forced pushes." in printed, printed
