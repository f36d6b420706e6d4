"""Finding and loading a Hermes plugin, and what happens when that fails."""

import json
import os
import subprocess
import sys

import pytest

from rig import PATIENCE, until
from rig.broker import Broker, hosted
from rig.plugins import write_plugin

GUARD = "def register(ctx): ctx.register_hook('pre_tool_call', lambda: None)"


@pytest.fixture
def run(tmp_path):
    def run(target, *options, **env):
        command = [
            sys.executable,
            "-m",
            "hookwire_host",
            "--describe",
            *options,
            "--",
            str(target),
        ]
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(tmp_path),
            "HERMES_HOME": str(tmp_path / "hermes"),
            **env,
        }
        return subprocess.run(
            command,
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    return run


def described(ran):
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def test_a_description_lists_everything_and_survives_what_the_plugin_prints(
    tmp_path, run
):
    source = """
        from . import sibling
        print("by Python")
        os.system("echo by a child")
        atexit.register(print, "at exit")
        threading.Thread(target=threading.Event().wait).start()

        async def register(ctx):
            assert (ctx.manifest.name, ctx.manifest.version) == ("named", "1.5")
            assert ctx.profile_name == "work"
            ctx.register_hook(hook_name="pre_tool_call", callback=print)
            ctx.register_hook("post_tool_call", print)
            ctx.register_middleware("llm_request", print)
            ctx.register_command("x", print)
            ctx.register_tool(toolset="set", name="y", schema={}, handler=print)
            ctx.register_skill("z", os.path.join(__path__[0], "SKILL.md"))
            ctx.register_tts_provider(sibling.Voice())
    """
    folder = write_plugin(tmp_path / "my-plugin", source)
    (folder / "sibling.py").write_text("class Voice: pass")
    (folder / "SKILL.md").write_text("Be brief.")
    (folder / "plugin.yaml").write_text(
        "name: named\nversion: 1.5\nrequires_env: [A, {name: B}]\nhooks: [pre_verify]"
    )
    ran = run(folder, "--ignore", "post_tool_call", HOOKWIRE_PROFILE="work")
    description = described(ran)
    provisions = description.pop("provisions")
    assert description == {
        "hooks": ["pre_tool_call", "llm_request"],
        "ignored": ["hook post_tool_call", "tts_provider Voice"],
        "callbacks": [],
        "obstacles": [],
        "requires_env": ["A", "B"],
    }
    names = [provisions[kind][0]["name"] for kind in ("commands", "tools", "skills")]
    assert names == ["x", "y", "z"]


@pytest.mark.parametrize("value", ["packaged", "packaged:register"])
def test_an_entry_point_names_a_module_or_its_function(tmp_path, run, value):
    write_plugin(tmp_path / "site/packaged", GUARD)
    metadata = tmp_path / "site/packaged-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: packaged\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        f"[hermes_agent.plugins]\nmy-name = {value}\n"
    )
    assert described(run("my-name", PYTHONPATH=str(tmp_path / "site")))["hooks"] == [
        "pre_tool_call"
    ]


@pytest.mark.parametrize("name", ["langfuse", "observability/langfuse"])
def test_a_bundled_plugin_is_found_and_the_working_folder_hides_nothing(
    tmp_path, run, name
):
    for module in ("json", "argparse", "yaml", "hermes_cli", "langfuse"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('shadowed')")
    assert "HERMES_LANGFUSE_PUBLIC_KEY" in described(run(name))["requires_env"]


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("sys.exit(0)", "it called sys.exit(0); give it what it needs"),
        (
            "import not_installed",
            "(No module named 'not_installed'); install what it imports",
        ),
        (
            "atexit.register(print, 1, file=sys.stderr); raise OSError('two\\nlines')",
            "OSError (two lines); fix it",
        ),
        ("def (", "SyntaxError"),
        ("", "no `register(ctx)`"),
        (
            "def register(ctx): ctx.register_hook('pre_tool_call', None)",
            "cannot be called",
        ),
        (
            "def register(ctx): ctx.dispatch_tool('terminal', {})",
            "ctx.dispatch_tool has no Hermes to ask",
        ),
        (
            "def register(ctx): ctx.inject_message('hi')",
            "ctx.inject_message has no Hermes to ask",
        ),
        (
            "def register(ctx): ctx.llm.complete([])",
            "ctx.llm has no Hermes to ask",
        ),
    ],
)
def test_a_failure_to_load_ends_with_one_sentence(tmp_path, run, source, words):
    ran = run(write_plugin(tmp_path / "p", source))
    last = ran.stderr.splitlines()[-1]
    assert (ran.returncode, ran.stdout) == (1, "")
    assert last.startswith("Cannot load the Hermes plugin")
    assert words in last


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("nowhere", "write ./nowhere"),
        ("/no/where", "no /no/where/__init__.py"),
        ("hookwire", "own bridge"),
    ],
)
def test_a_wrong_name_is_explained(run, target, words):
    ran = run(target)
    assert ran.returncode == 1
    assert words in ran.stderr


@pytest.mark.parametrize("kind", ["tool_execution", "llm_execution", "a_later_kind"])
def test_a_wrapper_is_refused_unless_ignored_even_if_the_plugin_catches_everything(
    tmp_path, run, kind
):
    source = f"""
        def register(ctx):
            try:
                ctx.register_middleware("{kind}", print)
            except BaseException:
                pass
    """
    folder = write_plugin(tmp_path / "p", source)
    refused = run(folder, "--ignore", "another")
    assert refused.returncode == 1
    assert f"`ignore: [{kind}]`" in refused.stderr
    assert described(run(folder, "--ignore", kind))["ignored"] == [f"middleware {kind}"]


def test_a_plugin_that_cannot_load_affects_only_itself_and_blocks_if_it_decides(
    tmp_path,
):
    plugins = {
        "exits": hosted(
            write_plugin(tmp_path / "exits", "print('No key.'); sys.exit(3)"), "decide"
        ),
        "fails": hosted(
            write_plugin(tmp_path / "fails", "import not_installed"), "observe"
        ),
        "works": hosted(
            write_plugin(tmp_path / "works", GUARD), "decide", ["pre_tool_call"]
        ),
    }
    profiles = {"guarded": ["works", "exits"], "watched": ["fails", "works"]}
    with Broker(plugins, profiles, all_start=False) as broker:

        def once_down(profile, name):
            def status_if_down():
                status = broker.plugin(profile, name)
                is_down = status["state"] == "down" and status["last_output"]
                return status if is_down else None

            return until(status_if_down)

        exits = once_down("guarded", "exits")
        fails = once_down("watched", "fails")
        assert "3" in exits["detail"]
        assert exits["last_output"][-1].startswith("Cannot load")
        assert "No key." in exits["last_output"]
        assert "not_installed" in fails["last_output"][-1]
        blocked = broker.emit("pre_tool_call", "guarded", tool_name="t", args={})
        assert (blocked["verdict"], blocked["cause"]) == ("block", "failure")
        assert "`exits`" in blocked["message"]
        decision = broker.emit("pre_tool_call", "watched", tool_name="t", args={})
        assert decision["verdict"] == "allow"
        assert broker.plugin("watched", "works")["restarts"] == 0


def test_each_profile_has_its_process_and_home_and_status_lists_what_is_ignored(
    tmp_path,
):
    source = """
        note(os.environ["HERMES_HOME"])
        def register(ctx):
            note(ctx.profile_name)
            ctx.register_hook("post_tool_call", print)
            ctx.register_command("tidy", print)
    """
    plugins = {"p": hosted(write_plugin(tmp_path / "p", source), "observe")}
    profiles = {"default": "p", "b": "p"}
    with Broker(plugins, profiles) as broker:
        assert broker.lines("default", "p") == [str(broker.home / "hermes"), "default"]
        assert broker.lines("b", "p") == [str(broker.home / "hermes/profiles/b"), "b"]
        assert "command /tidy" in broker.run("status")


def test_a_guard_that_was_configured_but_not_registered_fails(tmp_path):
    folder = write_plugin(
        tmp_path / "p", "def register(ctx): ctx.register_hook('post_tool_call', print)"
    )
    plugins = {
        "expected": hosted(folder, "decide", ["pre_tool_call"]),
        "plain": hosted(folder, "decide"),
    }
    with Broker(plugins, {"a": ["expected"], "b": ["plain"]}) as broker:
        decision = broker.emit("pre_tool_call", "a", tool_name="t", args={})
        assert "did not register pre_tool_call" in decision["message"]
        decision = broker.emit("pre_tool_call", "b", tool_name="t", args={})
        assert decision["verdict"] == "allow"


@pytest.mark.parametrize(
    "manifest",
    [
        f"a: &a {'x' * 2**16}\nname: [{'*a, ' * 600}]",
        "name: &a [*a]",
    ],
    ids=["long", "endless"],
)
def test_a_manifest_whose_aliases_expand_too_far_is_refused(tmp_path, run, manifest):
    folder = write_plugin(tmp_path / "my-plugin", GUARD)
    (folder / "plugin.yaml").write_text(manifest)
    ran = run(folder)
    assert ran.returncode != 0
    assert "expand too far" in ran.stderr
