"""The facts that rules see, and the veto on model requests, under real Hermes."""

import subprocess

import pytest

from hookwire_hermes import _refusals
from rig import PATIENCE, TOOLS, until
from rig.broker import LONG_DEADLINE, Broker, scripted
from rig.hermes import Hermes, versions
from rig.irc import Irc
from rig.model import terminal

VETO = {"role": "veto", "deadline": LONG_DEADLINE}
TRACK = {"role": "track", "deadline": LONG_DEADLINE}
FACTS = "[cwd, writes[0], sender, platform, host].join(' ')"


def test_rules_know_the_folder_and_the_sender_and_a_human_sees_the_call(model, version):
    rules = [
        {"when": "writes.exists(p, p.endsWith('told'))", "message_expression": FACTS},
        {"when": "args.command.contains('doubtful')", "ask": "Really?"},
    ]
    limit = {"count": "tokens", "per": "sender", "max": 5 * 120, "then": "ask"}
    plugins = {
        "rules": {
            "builtin": "policy",
            "hooks": {"pre_tool_call": VETO},
            "config": {"rules": rules},
        },
        "limits": {
            "builtin": "limits",
            "hooks": {"llm_request": VETO, "post_api_request": TRACK},
            "config": {"limits": [limit]},
        },
    }
    with Broker(plugins, {"default": [*plugins, "audit"]}) as broker:
        irc = Irc()
        hermes = Hermes(
            broker,
            model,
            version=version,
            platforms=irc.platforms("#ops"),
            approvals={"mode": "manual", "timeout": 100},
        )
        script = model.script(
            terminal("mkdir inner && cd inner"),
            terminal("touch told"),
            [("write_file", {"path": "../told", "content": ""})],
            terminal("touch doubtful"),
            terminal("touch fifth"),
            terminal("touch agreed"),
            terminal("touch refused"),
        )
        with irc.gateway(hermes, "#ops"):
            irc.tell("#ops", script)
            for count, answer in enumerate(["/approve", "/approve", "/deny"], start=1):
                asked = broker.events("default", "pre_approval_request", count=count)
                irc.tell("#ops", answer)
            until(lambda: "no human agreed" in str(irc.said), "the bot refuses")

        inner = hermes.work / "inner"
        assert f"{inner} {inner}/told user irc hermes" in model.results(script)[1]
        assert "told user irc hermes" in model.results(script)[2]
        questions = [event["payload"]["description"] for event in asked]
        assert "Really? (terminal: touch doubtful)" in questions[0]
        assert "limit of 600 tokens" in questions[1]
        made = sorted(path.name for path in inner.iterdir())
        assert made == ["agreed", "doubtful", "fifth"]


def test_a_transform_adds_a_header_and_a_limit_ends_the_turn(model, version):
    header = {'"messages"': '"extra_headers": {"X-Team": "ops"}, "messages"'}
    plugins = {
        "header": scripted({"llm_request": "transform"}, swap=header),
        "limits": {
            "builtin": "limits",
            "hooks": {"llm_request": VETO, "post_api_request": TRACK},
            "config": {"limits": [{"count": "tokens", "per": "profile", "max": 200}]},
        },
    }
    with Broker(plugins, {"default": list(plugins)}) as broker:
        hermes = Hermes(broker, model, version=version)
        script = model.script(*[terminal(f"touch {name}") for name in "abc"])
        printed = hermes.run("-z", script)
        assert "This profile has reached its limit of 200 tokens." in printed
        assert hermes.wrote() == ["a", "b"]
        assert model.last_headers["X-Team"] == "ops"


READ_REFUSALS = """
import runpy, sys
from agent.transports import get_transport

response = runpy.run_path(sys.argv[1])["response"]
modes = ["chat_completions", "anthropic_messages", "codex_responses"]
for mode in [*modes, "bedrock_converse"]:
    transport = get_transport(mode)
    refusal = response("No.", mode, "m")
    assert transport.validate_response(refusal), mode
    read = transport.normalize_response(refusal)
    assert (read.content, read.finish_reason) == ("No.", "stop"), mode
"""


@pytest.mark.parametrize("version", versions("0.19.0", "0.22.2"))
def test_hermes_reads_a_refusal_in_each_kind_of_api(version, tmp_path):
    python = TOOLS / f"hermes-{version}" / "bin" / "python"
    subprocess.run(
        [python, "-c", READ_REFUSALS, _refusals.__file__],
        env={"HOME": str(tmp_path), "HERMES_DISABLE_LAZY_INSTALLS": "1"},
        check=True,
        timeout=PATIENCE,
    )
