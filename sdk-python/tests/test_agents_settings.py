"""`enable`, `disable`, `doctor`, `setup` and `import`, on the real coding agents."""

import json
import os
import shutil
import signal

import pytest

from rig import HOOKWIRE, until
from rig.agents import ClaudeCode, Codex, Gemini, each_agent
from rig.broker import Broker, scripted

pytestmark = pytest.mark.isolated


def guarded(**profiles):
    plugins = {"guard": scripted({"pre_tool_call": "veto"}, block="forbidden")}
    return Broker(plugins, profiles or {"*": ["audit", "guard"]})


def tree(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@each_agent
def test_enable_can_be_run_twice_and_disable_leaves_no_trace(host):
    with guarded() as broker, host(broker, enable=False) as agent:
        own = {"hooks": [{"type": "command", "command": "true"}]}
        settings = {"hooks": {agent.tool_event: [own], "SessionEnd": []}}
        agent.settings.write_text(json.dumps(settings, indent="\t"))
        before = tree(agent.home)

        said = agent.hookwire(agent.name, "enable")
        assert "Proved: " in said and "Not shown: " in said
        assert ("NOT guarded unless" in said) == (host is Codex)
        agent.hookwire(agent.name, "enable", "--project", "--profile", "work")
        enabled = tree(agent.home)
        hooks = json.loads(agent.settings.read_text())["hooks"]
        assert hooks[agent.tool_event][0] == own
        assert "--profile work" in (agent.cwd / agent.settings_path).read_text()

        agent.hookwire(agent.name, "enable")
        agent.hookwire(agent.name, "enable", "--project")
        assert tree(agent.home) == enabled

        broker.end(signal.SIGTERM)
        agent.hookwire(agent.name, "disable", "--profile", "work", code=1)
        agent.hookwire(agent.name, "disable")
        agent.hookwire(agent.name, "disable", "--project")
        assert "nothing was changed" in agent.hookwire(agent.name, "enable", code=1)
        assert tree(agent.home) == before


def test_doctor_fails_until_the_user_has_trusted_the_hooks_in_codex():
    with guarded() as broker, Codex(broker, enable=False) as codex:
        config = codex.config.read_text()
        assert "/hooks" in codex.hookwire("codex", "enable")
        assert "you have not trusted them" in codex.doctor(code=1)["problems"]
        assert codex.config.read_text() == config

        codex.trust()
        (profile,) = codex.doctor()["profiles"]
        assert (profile["host_version"], profile["guards"]) == ("0.177.3", ["guard"])
        assert "write_stdin" in profile["not_shown"]
        trusted = codex.config.read_text()

        codex.config.write_text(trusted + "enabled = false\n")
        assert "switched off" in codex.doctor(code=1)["problems"]
        codex.config.write_text(trusted.replace("apps = ", "hooks = "))
        assert "does not load the hooks" in codex.doctor(code=1)["problems"]
        codex.config.write_text(trusted)
        # Another shell finds the same settings, wherever its own are.
        codex.doctor(CODEX_HOME=str(codex.cwd))
        assert "twice" in codex.hookwire("codex", "enable", "--project")
        codex.hookwire("codex", "disable", "--project")
        codex.hookwire("codex", "enable", "--profile", "other")
        assert "you have not trusted them" in codex.doctor(code=1)["problems"]


def test_doctor_fails_for_each_way_in_which_claude_code_can_end_up_unguarded():
    with guarded() as broker, ClaudeCode(broker) as claude:
        said = claude.hookwire("doctor")
        assert "a newly started Claude Code runs it" in said and "not shown: " in said
        assert broker.lines("claude-code") == []
        whole = claude.settings.read_text()

        def group(settings):
            return settings["hooks"]["PreToolUse"][0]

        for change, problem in [
            (lambda it: it.pop("hooks"), "have vanished"),
            (lambda it: it["hooks"].pop("Stop"), "missing or edited for: Stop"),
            (lambda it: group(it).update(matcher="Read"), "edited for: PreToolUse"),
            (lambda it: group(it)["hooks"][0].update({"async": True}), "edited for"),
            (lambda it: it.update(disableAllHooks=True), "`disableAllHooks` in"),
            # Only Claude Code knows that this makes it refuse the whole file.
            (lambda it: it.update(model=3), "did not ask this broker"),
        ]:
            claude.edit_settings(change)
            assert problem in claude.doctor(code=1)["problems"]
            claude.settings.write_text(whole)

        claude.settings.write_text(whole + ",")
        assert "not valid JSON" in claude.doctor(code=1)["problems"]
        claude.settings.write_text(
            whole.replace(f"={broker.home} ", f"={claude.home} ")
        )
        assert "does not reach this broker" in claude.doctor(code=1)["problems"]

        claude.program = shutil.copy(HOOKWIRE, claude.home)
        claude.hookwire("claude-code", "enable")
        os.unlink(claude.program)
        claude.program = HOOKWIRE
        assert "hookwire is missing" in claude.doctor(code=1)["problems"]


def test_doctor_finds_an_untrusted_project_of_gemini_from_anywhere():
    with guarded() as broker, Gemini(broker, enable=False) as gemini:
        del gemini.env["GEMINI_CLI_TRUST_WORKSPACE"]
        said = gemini.hookwire("gemini", "enable", "--project")
        assert "trust the folder" in said and "NOT guarded unless" in said
        project, gemini.cwd = gemini.cwd, gemini.home
        assert "you have not trusted it" in gemini.doctor(code=1)["problems"]

        trusted = gemini.settings.with_name("trustedFolders.json")
        trusted.write_text(json.dumps({str(project / "any"): "TRUST_PARENT"}))
        assert gemini.doctor()["profiles"][0]["host_version"] == "0.72.0"
        gemini.cwd = project
        assert "Not in gemini" in gemini.turn(gemini.shell("touch forbidden"))

        for switch in {"enabled": False}, {"disabled": ["hookwire"]}:
            gemini.settings.write_text(json.dumps({"hooksConfig": switch}))
            assert "`hooksConfig." in gemini.doctor(code=1)["problems"]

        gemini.hookwire("gemini", "disable", "--project")
        trusted.unlink()
        assert "you have not trusted it" in gemini.hookwire("gemini", "enable")
        elsewhere = gemini.doctor(code=1, GEMINI_CLI_HOME=str(project))
        assert "`hooksConfig." in elsewhere["problems"]


def test_check_and_doctor_say_what_a_host_cannot_do_and_which_profile_is_unguarded():
    hooks = {
        "pre_tool_call": {"role": "veto", "tools": ["Bash"]},
        "transform_llm_output": "transform",
    }
    with (
        Broker({"odd": scripted(hooks)}, {"codex": ["odd"]}) as broker,
        Codex(broker) as codex,
    ):
        for said in codex.hookwire("check"), codex.doctor()["warnings"]:
            assert "cannot ask a human" in said
            assert "Codex has no `transform_llm_output`" in said
            assert "`Bash`, which reaches plugins as `terminal`" in said
        assert "Claude Code is not enabled" in codex.doctor()["warnings"]

        said = codex.hookwire("codex", "enable", "--profile", "typo")
        assert "not listed in hookwire.yaml" in said
        assert (
            "typo: it is enabled, and is not listed" in codex.doctor(code=1)["problems"]
        )


def test_setup_offers_each_host_that_it_finds_and_undoes_it():
    broker = Broker({}, {})
    (broker.home / "hookwire.yaml").unlink()
    try:
        with ClaudeCode(broker, enable=False) as claude:
            before = tree(claude.home)
            said = claude.hookwire("setup", "--no-service", stdin="y\nn\nn\ny\n")
            for product in "Claude Code", "Codex", "Gemini CLI":
                assert f"Guard {product}, as the profile" in said
            assert not (claude.home / ".codex").exists()
            enabled = claude.settings.read_text()

            claude.hookwire("setup", "--no-service", "--undo", "--yes")
            assert tree(claude.home) == before
            claude.hookwire("setup", "--no-service", "--yes")
            assert claude.settings.read_text() == enabled
            assert ".env file" in claude.turn(claude.shell("cat .env"))
    finally:
        os.kill(broker.status()["pid"], signal.SIGTERM)
        until(lambda: not (broker.home / "run/admin.sock").exists())
        broker.remove_home()


def test_imported_hooks_do_under_the_broker_what_they_did_in_claude_code():
    def command(text, **keys):
        return {"type": "command", "command": text, **keys}

    keep_out = "grep -q '/private[.]txt' && { echo Keep out. >&2; exit 2; }; exit 0"
    log = ["-c", 'cat >> "$0"', "${CLAUDE_PROJECT_DIR}/it's ended"]
    hooks = {
        "PreToolUse": [
            {"matcher": "Edit|Write", "hooks": [command(keep_out)]},
            {"matcher": "Bash", "hooks": [command("exit 2", **{"if": "Bash(rm *)"})]},
            {"hooks": [{"type": "prompt", "prompt": "Is this wise?"}]},
        ],
        "PostToolUse": [
            {"matcher": "^Ba", "hooks": [command("echo Lint it. >&2; exit 2")]}
        ],
        "SessionStart": [
            {"hooks": [command("echo On branch ${PWD##*/}.", timeout=9)]},
            {"matcher": "resume", "hooks": [command("echo Welcome back.")]},
            {"matcher": "compact", "hooks": [command("true")]},
        ],
        "SessionEnd": [{"hooks": [command("sh", args=log)]}],
        "PreCompact": [{"hooks": [command("true")]}],
    }
    with guarded() as broker, ClaudeCode(broker) as claude, Codex(broker) as codex:
        ours = claude.settings.read_text()
        for event, groups in hooks.items():
            claude.edit_settings(
                lambda it, event=event, groups=groups: (
                    it["hooks"].setdefault(event, []).extend(groups)
                )
            )
        assert "other `PreToolUse` hooks" in claude.hookwire("doctor")
        printed = claude.hookwire("claude-code", "import")
        left_behind = printed.partition("# What cannot move:")[2]
        for reason in (
            "nothing like its `if`",
            '"prompt"',
            "`PreCompact`",
            "a compaction",
        ):
            assert reason in left_behind
        assert "hookwire hook" not in printed

        claude.settings.write_text(ours)
        config = printed.replace('"claude-code":', '"*":')
        (broker.home / "hookwire.yaml").write_text(config)
        broker.run("reload")
        for agent in claude, codex:
            heard = agent.turn(agent.write("private.txt", "a"), agent.shell("echo ran"))
            for words in "Keep out", "Lint it.", "On branch project.":
                assert words in heard
            ended = agent.cwd / "it's ended"
            until(lambda ended=ended: ended.exists() and ended.read_text())
            assert json.loads(ended.read_text())["hook_event_name"] == "SessionEnd"
            assert agent.files() == [ended.name]
            assert "Welcome back." not in heard

        claude.command = (*claude.command, "--continue")
        assert "Welcome back." in claude.turn()
