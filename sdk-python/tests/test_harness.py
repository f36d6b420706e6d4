"""`hookwire.testing`, and the typed events that it gives to handlers."""

import asyncio
import gzip
import json
import subprocess
import sys

import pytest

import hookwire
from hookwire import hooks
from hookwire._fields import Field
from hookwire.testing import Harness, IllegalAnswer
from rig import ROOT

CALL = {"tool_name": "terminal", "args": {"command": "ls"}, "session_id": "s"}


def answering(answer):
    plugin = hookwire.Plugin()
    plugin.decide("*")(lambda _: answer)
    return Harness(plugin)


def event_of(hook, payload):
    plugin, seen = hookwire.Plugin(), []
    plugin.observe("*")(seen.append)
    Harness(plugin).observe(hook, payload)
    return seen[0]


@pytest.mark.parametrize(
    ("hook", "answer", "flaw"),
    [
        ("transform_llm_output", hookwire.block("No."), "may not block"),
        ("pre_verify", hookwire.ask("Sure?"), "may not ask"),
        ("pre_tool_call", hookwire.add_context("Hi"), "may not add context"),
        ("pre_tool_call", hookwire.replace("ls"), "not an object"),
        ("post_tool_call", hookwire.replace({}), "may not change"),
    ],
)
def test_an_answer_that_the_broker_would_refuse_is_refused(hook, answer, flaw):
    with pytest.raises(IllegalAnswer, match=flaw):
        answering(answer).decide(hook, CALL)


def test_a_misspelt_hook_a_missing_handler_and_a_bare_value_fail_the_test():
    with pytest.raises(ValueError, match="did you mean `pre_tool_call`"):
        answering(None).decide("pre_tool_cal", CALL)
    with pytest.raises(LookupError, match="no handler for post_tool_call"):
        answering(None).observe("post_tool_call", CALL)
    with pytest.raises(TypeError, match="returns None or an Answer"):
        answering(False).decide("pre_tool_call", CALL)
    for answer in [hookwire.block(None), hookwire.Answer(shadow_rules={"a": "deny"})]:
        with pytest.raises(TypeError):
            answering(answer).decide("pre_tool_call", CALL)


def test_a_handler_gets_its_settings_its_call_and_its_host(tmp_path):
    plugin = hookwire.Plugin()

    @plugin.decide("pre_tool_call")
    async def guard(event):
        event.report_warning("slow; wait")
        listed = await asyncio.to_thread(event.host.dispatch_tool, "todo", {})
        seen = [event.profile, event.session_id, event.tool, event.config["word"]]
        assert (event.data_dir, event.call.dry_run) == (tmp_path, True)
        return hookwire.block(" ".join([*seen, listed]), rule="all")

    plugin.tool("echo", "Echoes.")(lambda event: event.args)
    harness = Harness(
        plugin,
        profile="work",
        config={"word": "w"},
        data_dir=tmp_path,
        host=lambda kind, arguments: f"{kind}:{arguments['name']}",
    )
    assert harness.decide("pre_tool_call", CALL, dry_run=True) == hookwire.block(
        "work s terminal w dispatch_tool:todo", rule="all"
    )
    assert harness.warning == "slow; wait"
    assert harness.invoke("tool", "echo", {"args": {"a": 1}}) == {"a": 1}


def test_a_held_event_gets_the_first_answer_of_its_hold():
    plugin, holds = hookwire.Plugin(), []
    plugin.observe("*")(lambda event: holds.append(event.hold()))
    plugin.decide("*")(lambda event: event.hold())
    harness = Harness(plugin)
    observed = [harness.observe("on_session_start", {}) for _ in range(4)]
    with holds[0]:
        pass
    holds[0].fail()
    for hold, error in [(holds[1], hookwire.Retry), (holds[2], KeyError)]:
        with pytest.raises(error), hold:
            raise error
    states = [event.state for event in observed]
    assert states == ["acknowledged", "retry", "failed", "held"]
    with pytest.raises(RuntimeError, match="only an observer"):
        harness.decide("pre_tool_call", CALL)


def test_a_field_is_empty_if_absent_and_an_error_if_of_another_type():
    payload = {"usage": {"input_tokens": 7, "output_tokens": None}, "later": [1]}
    payload |= {"provider": None, "api_duration": 2, "message_count": True}
    event = event_of("post_api_request", payload)
    assert isinstance(event, hooks.PostApiRequest)
    assert (event.usage.input_tokens, event.usage.output_tokens) == (7, 0)
    assert (event.provider, event.response, event.api_duration) == ("", {}, 2.0)
    assert event.payload["later"] == [1]
    with pytest.raises(TypeError, match=r"^the event's `message_count` is not a whole"):
        _ = event.message_count


def test_every_recorded_field_has_the_type_that_the_catalogue_gives_it():
    read = set()
    for recording in (ROOT / "broker/recordings").glob("*.gz"):
        for line in map(
            json.loads, gzip.decompress(recording.read_bytes()).splitlines()
        ):
            event = event_of(line["hook"], line["payload"])
            for name, value in line["payload"].items():
                if isinstance(getattr(type(event), name, None), Field):
                    typed = getattr(event, name)
                    assert value is None or name == "usage" or typed == value
                    read.add(name)
    assert len(read) > 60


def test_generated_stubs_can_be_installed_beside_the_package(tmp_path):
    (tmp_path / "hookwire/v1").mkdir(parents=True)
    (tmp_path / "hookwire/v1/plugin_pb2.py").write_text("Hello = 'stub'")
    script = (
        "import hookwire.v1.plugin_pb2 as p, hookwire; print(p.Hello, hookwire.Gap)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert printed == b"stub <class 'hookwire._event.Gap'>\n"
