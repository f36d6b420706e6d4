"""Plugins' tools, commands, skills and callbacks, in real Hermes."""

import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from hookwire import HostError
from hookwire._provisions import Provisions
from hookwire_hermes._offers import _skill_file
from hookwire_host._provider import Provider
from hookwire_host._surroundings import Surroundings
from published import typist
from rig import PATIENCE, ROOT, until
from rig.broker import Broker, hosted, scripted
from rig.hermes import Hermes, stopping
from rig.irc import Irc
from rig.model import terminal
from rig.plugins import write_plugin

GUARD = scripted({"pre_tool_call": "veto"}, block="forbidden")
PROVIDER = {
    "command": [sys.executable, str(Path(__file__).with_name("rig") / "provider.py")],
    "provides": ["tools", "commands", "skills"],
}
CALLING_BACK = {
    **PROVIDER,
    "callbacks": ["dispatch_tool", "llm", "inject_message"],
    "hooks": {"pre_tool_call": {"role": "veto", "deadline": "20s"}},
}
# Hermes would otherwise hide plugins' tools behind its tool search.
CONFIG = {
    "tools": {"tool_search": {"enabled": "off"}},
    "platform_toolsets": {
        platform: ["terminal", "skills"] for platform in ("cli", "api_server", "irc")
    },
}


def shout(text, tool="shout"):
    return [(tool, {"text": text})]


def turn(hermes, *steps, **env):
    message = hermes.model.script(*steps)
    hermes.run("chat", "-q", message, **env)
    return hermes.model.results(message)


def offered(model, message):
    tools = json.loads(model.heard(message))[0]["tools"]
    return {tool["function"]["name"]: tool["function"] for tool in tools}


def texts(broker, profile="default"):
    return [line.get("text") for line in broker.lines(profile, "it")]


def reload_with(broker, change):
    file = broker.home / "hookwire.yaml"
    config = json.loads(file.read_text())
    change(config)
    file.write_text(json.dumps(config))
    broker.run("reload")


def test_a_tool_is_guarded_and_traced_and_runs_at_most_once(model, version):
    plugins = {"it": {**PROVIDER, "time_limit": "5s"}, "guard": GUARD}
    with Broker(plugins, {"default": ["audit", "it", "guard"]}) as broker:
        hermes = Hermes(broker, model, version=version, **CONFIG)
        steps = ["hello", "forbidden", "raise Too loud.", "hang", "crash"]
        skill = [("skill_view", {"name": "it:manners"})]
        hello, blocked, raised, hung, crashed, viewed = turn(
            hermes, *map(shout, steps), skill
        )

        assert hello == "HELLO in default"
        assert "error" in blocked
        assert "ValueError: Too loud." in raised
        assert "raise its `time_limit`" in hung
        assert "may have been done, and is not tried again" in crashed
        assert "Never shout twice." in viewed
        ran = [text for text in texts(broker) if text != "cancelled"]
        assert ran == ["hello", "raise Too loud.", "hang", "crash"]
        assert "cancelled" in texts(broker)

        traced = broker.events("default", "post_tool_call", count=5, tool="shout")[0]
        first = broker.lines("default", "it")[0]
        assert traced["payload"]["result"] == hello
        assert (first["session"], first["call"]) == (
            traced["session_id"],
            traced["call_id"],
        )

        with stopping(hermes.start("shout", "--help", "-x", "a b")) as subcommand:
            assert subcommand.wait(PATIENCE) == 3
        assert "--HELP -X A B" in (broker.home / "hermes.out").read_text()


def test_callbacks_pass_the_guards_and_cannot_loop(model, version):
    plugins = {"it": CALLING_BACK, "guard": GUARD}
    with Broker(plugins, {"default": ["audit", "it", "guard"]}) as broker:
        hermes = Hermes(broker, model, version=version, **CONFIG)
        question = model.script("Forty-two.")
        ran, answered, looped = turn(
            hermes,
            shout("run touch made"),
            shout(f"ask {question}"),
            terminal("touch loop"),
        )
        assert json.loads(ran)["exit_code"] == 0
        assert answered == "Forty-two."
        assert "which is the limit" in looped
        assert hermes.wrote() == ["made"]
        depths = [line["depth"] for line in broker.lines("default", "it")[2:]]
        assert depths == [0, 1, 2, 3]

        outer, inner = broker.events("default", "pre_tool_call", count=2)[:2]
        assert inner["payload"]["args"] == {"command": "touch made"}
        assert inner["turn_id"] == outer["turn_id"]
        assert broker.events("default", "post_tool_call", call_id=inner["call_id"])


GATE = """
def gate(next_call, tool_name, args, **_):
    is_refused = tool_name == "terminal" and "gated" in args["command"]
    return "The gate is shut." if is_refused else next_call(args)

def register(ctx):
    ctx.register_middleware("tool_execution", gate)
"""


def test_a_callback_needs_its_grant_and_is_no_way_around_a_guard(model, version):
    guard = scripted(
        {"pre_tool_call": {"role": "veto", "tools": ["terminal"]}}, block="forbidden"
    )
    plugins = {"it": {**PROVIDER, "callbacks": "dispatch_tool"}, "guard": guard}
    with Broker(plugins, {"default": ["it", "guard"]}) as broker:
        enabled = {"enabled": ["gate"]}
        hermes = Hermes(broker, model, version=version, plugins=enabled, **CONFIG)
        hermes.add_plugin("gate", GATE)
        steps = ["run touch forbidden", "run touch gated", "ask Hi"]
        blocked, gated, refused = turn(hermes, *map(shout, steps))
        assert "error" in json.loads(blocked)
        assert gated == "The gate is shut."
        assert hermes.wrote() == []
        assert "Add that to its `callbacks`" in refused
        assert "`llm`" in broker.plugin("default", "it")["warnings"][0]


def test_a_message_is_injected_into_the_chat(model, version):
    with Broker({"it": CALLING_BACK}, {"default": ["it"]}) as broker:
        hermes = Hermes(broker, model, version=version, **CONFIG)
        injected = model.script("Heard.")
        with hermes.interactive_chat(model.script(shout(f"inject {injected}"))):
            until(
                lambda: any(
                    message["role"] == "user" and injected in str(message["content"])
                    for request in model.requests
                    for message in request["messages"]
                ),
                "the model gets the injected message",
            )


def test_stopping_hermes_cancels_the_tool(model):
    with Broker({"it": PROVIDER}, {"default": ["it"]}) as broker:
        hermes = Hermes(broker, model, **CONFIG)
        with stopping(hermes.start("chat", "-q", model.script(shout("hang")))) as chat:
            until(lambda: texts(broker) == ["hang"])
            chat.send_signal(signal.SIGINT)
            until(lambda: texts(broker) == ["hang", "cancelled"])


def test_a_gateway_offers_each_profile_its_own_and_follows_reloads(model, version):
    profiles = {"default": ["it"], "alpha": [{"it": {"env": {"TOOL": "yell"}}}]}
    with Broker({"it": PROVIDER}, {**profiles, "beta": []}) as broker:
        irc = Irc()
        hermes = Hermes(
            broker,
            model,
            version=version,
            enable=False,
            gateway={"multiplex_profiles": True},
            platforms=irc.platforms("#main"),
            **CONFIG,
        )
        hermes.config |= CONFIG
        hermes.add_profile("alpha")
        hermes.add_profile("beta")
        hermes.hookwire("hermes", "enable", "--all")

        with hermes.gateway(
            GATEWAY_ALLOW_ALL_USERS="true", IRC_SERVER="127.0.0.1", IRC_CHANNEL="#main"
        ) as chat:

            def use(profile, tool):
                message = model.script(shout("hi", tool))
                chat(profile, message)
                ours = offered(model, message).keys() & {"shout", "yell"}
                return ours, model.results(message)[0]

            assert use("default", "shout") == ({"shout"}, "HI in default")
            assert use("alpha", "yell") == ({"yell"}, "HI in alpha")
            tools, result = use("beta", "shout")
            assert tools == set()
            assert "HI" not in result

            until(lambda: "Press Ctrl+C" in hermes.log(), "the gateway has started")
            irc.tell("#main", "/shout over here")
            until(lambda: "OVER HERE in default" in "".join(irc.said))

            def move_to_beta(config):
                config["profiles"]["beta"] = config["profiles"]["default"]
                config["profiles"]["default"] = {"plugins": []}

            reload_with(broker, move_to_beta)
            until(lambda: use("beta", "shout") == ({"shout"}, "HI in beta"))
            assert use("default", "shout")[0] == set()

            broker.end(signal.SIGTERM)
            tools, result = use("beta", "shout")
            assert tools == {"shout"}
            assert "Nothing was run" in result


def test_a_name_that_clashes_is_reported_and_never_wins(model, version):
    plugins = {
        "it": PROVIDER,
        "twin": {**PROVIDER, "provides": "tools"},
        "usurper": {**PROVIDER, "provides": "tools", "env": {"TOOL": "terminal"}},
    }
    with Broker(plugins, {"default": list(plugins)}, all_start=False) as broker:
        enabled = {"enabled": ["later"]}
        hermes = Hermes(broker, model, version=version, plugins=enabled, **CONFIG)
        hermes.add_plugin(
            "later", "def register(ctx): ctx.register_command('shout', str)"
        )
        until(lambda: broker.plugin("default", "twin")["state"] == "degraded")
        assert "`it` has that name" in broker.plugin("default", "twin")["detail"]

        assert '"output": "real"' in turn(hermes, terminal("echo real"))[0]
        printed = hermes.hookwire("doctor", code=1)
        assert "plugin `usurper`: its tool `terminal` is not offered" in printed
        assert "plugin `it`: its command `shout` is not offered" in printed


HOSTED = """
import subprocess

def register(ctx):
    def where(args, **kwargs):
        child = subprocess.check_output(["sh", "-c", "pwd; echo $HERMES_KANBAN_BOARD"])
        own = [os.getcwd(), os.environ.get("HERMES_KANBAN_BOARD")]
        answer = ctx.llm.complete([{"role": "user", "content": args["text"]}])
        return json.dumps([own, child.decode().split(), answer.usage.total_tokens])

    def set_up(parser):
        parser.add_argument("command")

    def run(options):
        if options.command == "ask":
            input()
        print(ctx.dispatch_tool("terminal", {"command": options.command}))

    ctx.register_tool("where", "mine", {"parameters": {"type": "object"}}, where)
    ctx.register_tool("never", "mine", {}, where, check_fn=lambda: False)
    ctx.register_cli_command("mine", "Runs a command.", set_up, run)
"""


def test_a_hosted_plugin_gets_each_calls_surroundings_and_its_callbacks(
    model, tmp_path
):
    plugin = hosted(
        write_plugin(tmp_path / "mine", HOSTED),
        "observe",
        cwd="event",
        provides=["tools", "commands"],
        callbacks=["llm", "dispatch_tool"],
    )
    with Broker({"it": plugin, "guard": GUARD}, {"default": ["it", "guard"]}) as broker:
        hermes = Hermes(broker, model, **CONFIG)
        worker = {"HERMES_KANBAN_TASK": "t_1", "HERMES_KANBAN_BOARD": "mine"}
        message = model.script(shout("Hi", "where"))
        hermes.run("chat", "-q", message, **worker)
        surroundings = [str(hermes.work.resolve()), "mine"]
        assert json.loads(model.results(message)[0]) == [
            surroundings,
            surroundings,
            120,
        ]
        assert "never" not in offered(model, message)

        assert '"output": "from-cli"' in hermes.run("mine", "echo from-cli")
        assert "error" in hermes.run("mine", "touch forbidden")
        assert hermes.wrote() == []
        with stopping(hermes.start("mine", "ask")) as subcommand:
            assert subcommand.wait(PATIENCE) == 1
        assert (
            "`hermes mine` found no input" in (broker.home / "hermes.out").read_text()
        )


def on_a_thread(function, *arguments):
    with ThreadPoolExecutor() as pool:
        return pool.submit(function, *arguments).result()


def test_a_plugins_own_thread_calls_back_about_the_only_session_under_way():
    surroundings = Surroundings(follows_folder=False)
    first, second = (
        SimpleNamespace(profile="default", session_id=name, labels={}) for name in "ab"
    )

    def handle_first():
        with pytest.raises(HostError, match="several sessions"):
            on_a_thread(
                surroundings.run, second, lambda: on_a_thread(surroundings.event)
            )
        return on_a_thread(surroundings.event)

    assert surroundings.run(first, handle_first) is first
    assert surroundings.event() is second


def test_a_late_registration_is_reported_while_several_sessions_are_under_way():
    surroundings = Surroundings(follows_folder=False)
    provider = Provider(Provisions(), surroundings)
    provider._is_registering = False
    problems = []
    first, second = (
        SimpleNamespace(
            profile="default",
            session_id=name,
            labels={},
            report_problem=problems.append,
        )
        for name in "ab"
    )

    def register():
        on_a_thread(provider.register_command, "late", str)

    surroundings.run(first, lambda: on_a_thread(surroundings.run, second, register))
    [problem] = problems
    assert "the command late too late" in problem


def test_a_skill_is_read_from_its_path_only_if_the_plugin_has_shown_that_text(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("HOOKWIRE_HOME", str(tmp_path))
    for name, text, is_used in [
        ("SKILL.md", "Declared.", True),
        ("SKILL.md", "Another profile's.", False),
        (".env", "Declared.", False),
    ]:
        (tmp_path / name).write_text(text)
        file = _skill_file({"path": str(tmp_path / name), "content": "Declared."})
        assert file.read_text() == "Declared."
        assert (file.parent == tmp_path) is is_used


def test_the_manuals_example_works(model):
    page = (ROOT / "docs" / "provisions.md").read_text()
    source, config = re.findall(r"```\w+ provider\n(.*?)```", page, re.DOTALL)
    broker = Broker({}, {})
    (broker.home / "notes.py").write_text(source)
    (broker.home / "hookwire.yaml").write_text(config)
    hermes = Hermes(broker, model, enable=False, **CONFIG)
    broker.env = hermes.env
    with broker:
        hermes.hookwire("hermes", "enable")
        assert "provides: tool take_note, command /notes" in broker.run("status")
        note = model.script("Buy milk.")
        assert turn(hermes, shout(note, "take_note")) == ["Noted."]
        command = [hermes.command.with_name("python"), "-P", typist.__file__, "/notes"]
        printed = subprocess.check_output(command, env=hermes.env, text=True)
        assert "Buy milk." in printed
