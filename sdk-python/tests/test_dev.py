"""`hookwire dev`, with real plugins."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rig import HOOKWIRE, PATIENCE, until

RUN = ["--deadline", "60s", "--", sys.executable, "plugin.py"]
GUARD = """
@plugin.decide("pre_tool_call")
def guard(event):
    open("plugin.log", "a").write("called")
    if "--force" in event.args.get("command", ""):
        return hookwire.block("{}")
"""


def write(folder, source):
    text = (
        f"import hookwire, os, time\nplugin = hookwire.Plugin()\n{source}\nplugin.run()"
    )
    (folder / "plugin.py").write_text(text)


def call(command):
    payload = {"tool_name": "terminal", "args": {"command": command}}
    return (
        json.dumps({"hook": "pre_tool_call", "profile": "a", "payload": payload}) + "\n"
    )


def dev(folder, *args, typed=""):
    ran = subprocess.run(
        [HOOKWIRE, "dev", *args],
        cwd=folder,
        input=typed,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
    )
    return ran.returncode, ran.stdout


@contextlib.contextmanager
def running(folder, *args):
    """Yields the command, whose input stays open, and a reader of its output."""
    output = folder / "output.txt"
    with (
        output.open("w") as file,
        subprocess.Popen(
            [HOOKWIRE, "dev", *args],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
            text=True,
        ) as process,
    ):
        try:
            yield process, output.read_text
        finally:
            process.terminate()
            print(output.read_text())


def test_each_event_and_answer_is_shown_for_the_sample_and_for_further_lines(tmp_path):
    write(tmp_path, GUARD.format("No.") + 'plugin.observe("on_session_end")(print)')
    code, printed = dev(tmp_path, *RUN, typed="nonsense\n" + call("rm --force \x1b[2J"))
    assert code == 0, printed
    assert "pre_tool_call  terminal  git push --force" in printed
    assert "rm --force \\u{1b}[2J" in printed
    assert printed.count("->  block: No.") == 2
    assert re.search(
        r"(\d+)  observe  on_session_end.*\1 +->  acknowledged", printed, re.S
    )
    assert "Line 1 is not" in printed
    assert printed.endswith("6 deliveries, no failure.\n")


def test_a_replay_takes_the_samples_place_and_a_bad_file_starts_nothing(tmp_path):
    write(tmp_path, GUARD.format("No."))
    (tmp_path / "events.jsonl").write_text(call("ls") + "{\n")
    code, printed = dev(tmp_path, "--replay", "events.jsonl", *RUN)
    assert (code, "line 2" in printed) == (1, True), printed
    assert not (tmp_path / "plugin.log").exists()
    code, printed = dev(tmp_path, "--replay", "-", *RUN, typed=call("ls"))
    assert (code, printed.splitlines()[-1]) == (0, "1 delivery, no failure.")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            'plugin.decide("pre_tool_call")(lambda _: 1 / 0)',
            "FAILED: ZeroDivisionError",
        ),
        ('plugin.decide("pre_verify")(lambda _: hookwire.ask("?"))', "may not ask"),
        ('plugin.observe("post_tool_call")(lambda _: 1 / 0)', "FAILED: ZeroDivision"),
        ('plugin.decide("pre_tool_call")(lambda _: os._exit(3))', "exit status: 3"),
        ('plugin.decide("pre_tool_cal")(print)', "did you mean `pre_tool_call`"),
        ("plugin.on_drain(lambda: os._exit(3))" + GUARD, "exit status: 3"),
        ("plugin.on_profile(lambda _: 1 / 0)" + GUARD, "on_profile"),
        ("raise SystemExit(0)", "before it had connected"),
        ('plugin.on_profile(lambda it: it.report_problem("no key"))' + GUARD, "no key"),
    ],
)
def test_a_plugin_that_fails_gives_exit_code_1(tmp_path, source, words):
    write(tmp_path, source)
    code, printed = dev(tmp_path, *RUN)
    assert (code, words in printed) == (1, True), printed


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            'plugin.decide("pre_verify")(lambda _: time.sleep(600))',
            "within the deadline",
        ),
        (
            'plugin.observe("pre_verify")(lambda _: time.sleep(600))',
            "FAILED: no answer",
        ),
        ('plugin.observe("pre_verify")(lambda _: hookwire.Retry())', "FAILED"),
    ],
)
def test_an_event_that_is_never_taken_is_a_failure(tmp_path, source, words):
    write(tmp_path, source)
    code, printed = dev(tmp_path, "--deadline", "1s", *RUN[2:])
    assert (code, words in printed) == (1, True), printed


def test_a_manifest_gives_the_hooks_and_checks_the_settings(tmp_path):
    write(tmp_path, 'plugin.decide("*")(lambda it: hookwire.block(it.config["say"]))')
    (tmp_path / "hookwire-plugin.yaml").write_text(
        "{version: 1, name: p, command: [x], hooks: {pre_verify: veto},"
        " settings: {required: [say]}}"
    )
    code, printed = dev(tmp_path, *RUN)
    assert (code, '"say" is a required property' in printed) == (1, True), printed
    code, printed = dev(tmp_path, "--config", '{"say": "${HOME}"}', *RUN)
    assert (code, "block: ${HOME}" in printed) == (0, True), printed
    assert printed.endswith("1 delivery, no failure.\n")

    write(
        tmp_path,
        GUARD + 'plugin.decide("pre_verify")(print)\nplugin.tool("t", "")(print)',
    )
    lines = '{"hook": "pre_verify", "payload": {}}\n' + call("ls")
    _, printed = dev(
        tmp_path, "--replay", "-", "--config", '{"say": 1}', *RUN, typed=lines
    )
    assert "has a handler for `pre_tool_call`, but" in printed
    assert "has tools, but" in printed
    assert "1 event was not for this plugin" in printed
    assert "decide   pre_verify" in printed


def test_a_change_restarts_the_plugin_even_after_a_crash_and_its_own_log_does_not(
    tmp_path,
):
    write(tmp_path, GUARD.format("First."))
    with running(tmp_path, *RUN) as (process, printed):
        until(lambda: "no failure" in printed())
        assert "block: First." in printed()
        write(tmp_path, "syntax error")
        until(lambda: "before it had connected" in printed())
        write(tmp_path, GUARD.format("Second."))
        until(lambda: "block: Second." in printed())
        process.stdin.close()
        assert process.wait(PATIENCE) == 0
        assert "plugin.log" not in printed()


def test_a_signal_ends_the_plugin_and_its_children(tmp_path):
    with running(tmp_path, "--", "sh", "-c", "sleep 600 & echo $! > pid; wait") as (
        process,
        _,
    ):
        pid = until(
            lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()
        )
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 1

    def has_ended():
        with contextlib.suppress(OSError):
            return ") Z " in Path(f"/proc/{int(pid)}/stat").read_text()
        return True

    until(has_ended)


def test_a_plugin_in_a_debugger_has_no_deadline_and_may_start_again(tmp_path):
    # The process stops as it would at a breakpoint, for longer than --deadline.
    stop = (
        f"os.kill(os.getpid(), {signal.SIGSTOP:d}) or hookwire.block(str(it.data_dir))"
    )
    write(tmp_path, f'plugin.decide("pre_verify")(lambda it: {stop})')
    with running(tmp_path, "--deadline", "1ms") as (process, printed):
        until(lambda: "HOOKWIRE_DATA_DIR" in printed())
        variables = dict(re.findall(r"^export (\w+)=(.*)", printed(), re.MULTILINE))
        for run in [1, 2]:
            command = [sys.executable, "plugin.py"]
            with subprocess.Popen(command, cwd=tmp_path, env=variables) as plugin:
                os.waitpid(plugin.pid, os.WUNTRACED)
                plugin.send_signal(signal.SIGCONT)
                answer = f"block: {variables['HOOKWIRE_DATA_DIR']}"
                until(lambda: printed().count(answer) == run)  # noqa: B023
                until(lambda: printed().count("no failure") == run)  # noqa: B023
                plugin.kill()
            until(lambda: printed().count("start again") == run)  # noqa: B023
        process.terminate()
        assert process.wait(PATIENCE) == 0
