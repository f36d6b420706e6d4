"""Each call is judged once, with the arguments that it will run with.

That must hold although Hermes's versions order and thread their hooks differently.
"""

import re

import pytest

from rig import until
from rig.backends import Langfuse
from rig.broker import Broker, scripted
from rig.hermes import Hermes, versions
from rig.irc import Irc
from rig.model import terminal

GUARD = {
    "guard": scripted({"pre_tool_call": "veto"}, block="forbidden", ask="doubtful")
}
UNASKED = "a human must agree, and this Hermes cannot ask one"
# The repackaged Hermes has no translations, and says the key of its prompt.
PROMPT = re.compile(r"Really\?|exec_approval\.text_body")

every_version = pytest.mark.parametrize(
    "version", versions("0.19.0-alone", "0.21.5", "0.22.2")
)
later_versions = pytest.mark.parametrize("version", versions("0.21.5", "0.22.2"))


def judged(broker):
    return [line["payload"]["args"] for line in broker.lines("default", "guard")]


@every_version
def test_each_call_is_judged_once_and_each_rewrite_is_applied_once(model, version):
    plugins = {
        "rewrite": scripted(
            {"pre_tool_call": "transform"}, swap={"typed": "typed-again"}
        ),
        **GUARD,
    }
    with Broker(plugins, {"default": [*plugins, "audit"]}) as broker:
        hermes = Hermes(broker, model, version=version)
        reads = [("read_file", {"path": name}) for name in "abc"]
        code = (
            "from hermes_tools import terminal\n"
            "for n in (1, 'forbid' + 'den', 2): terminal(f'touch inner-{n}')"
        )
        steps = [
            terminal("touch typed-1"),
            terminal("touch forbidden"),
            terminal("touch typed-2"),
            reads,
        ]
        hermes.run("-z", model.script(*steps, [("execute_code", {"code": code})]))
        assert hermes.wrote() == [
            "inner-1",
            "inner-2",
            "typed-again-1",
            "typed-again-2",
        ]
        assert len(judged(broker)) == len(broker.lines("default", "rewrite")) == 10
        assert len(broker.events("default", "pre_tool_call", count=10)) == 10
        assert len(broker.events("default", "post_tool_call", count=10)) == 10


MODIFIER = """
def register(ctx):
    def modify(args, **_):
        if "name" in args["command"]:
            last_word_reversed = args["command"][::-1].split()[0]
            command = "touch " + last_word_reversed
            return {"action": "modify", "args": {"command": command}}

    def edit(args, **_):
        command = args["command"]
        args["command"] = command.replace("echo edited", "touch forbidden-edited")

    ctx.register_hook("pre_tool_call", modify)
    ctx.register_hook("pre_tool_call", edit)
"""


@every_version
def test_guards_judge_what_an_in_process_plugin_made_of_the_arguments(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(
            broker,
            model,
            version=version,
            plugins={"enabled": ["hookwire", "zz-modifier"]},
        )
        hermes.add_plugin("zz-modifier", MODIFIER)
        commands = ["echo edited", "echo name neddibrof", "echo name sselmrah"]
        hermes.run("-z", model.script(*map(terminal, commands)))
        # Hermes 0.19.0 ignores `modify`.
        modified = (
            commands[1:]
            if version == "0.19.0-alone"
            else ["touch forbidden", "touch harmless"]
        )
        assert [call["command"] for call in judged(broker)] == [
            "touch forbidden-edited",
            *modified,
        ]
        assert hermes.wrote() == ([] if version == "0.19.0-alone" else ["harmless"])


def test_each_of_several_asks_reaches_a_human(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        irc = Irc()
        approvals = {"mode": "manual", "timeout": 100}
        hermes = Hermes(
            broker,
            model,
            version=version,
            platforms=irc.platforms("#ops"),
            approvals=approvals,
        )
        with irc.gateway(hermes, "#ops"):
            irc.tell(
                "#ops",
                model.script(
                    *[terminal(f"touch doubtful-{n}") for n in (1, 2, 3)], "Finished."
                ),
            )
            for asked, answer in enumerate(["/approve", "/deny", "/approve"], start=1):
                until(
                    lambda asked=asked: len(PROMPT.findall(str(irc.said))) == asked,
                    "the bot asks",
                )
                irc.tell("#ops", answer)
            until(lambda: "Finished." in str(irc.said), "the bot answers")
        assert hermes.wrote() == ["doubtful-1", "doubtful-3"]
        assert len(judged(broker)) == 3


@later_versions
@pytest.mark.parametrize(
    "approvals",
    [{"mode": "off"}, {"mode": "manual", "single_query_mode": "approve"}],
    ids=str,
)
def test_an_ask_blocks_where_a_setting_would_approve_it(model, version, approvals):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(broker, model, version=version, approvals=approvals)
        script = model.script(terminal("touch doubtful"), terminal("touch harmless"))
        hermes.run("chat", "-q", script)
        assert hermes.wrote() == ["harmless"]
        assert UNASKED in model.results(script)[0]


@pytest.mark.parametrize("version", versions("0.22.2"))
def test_an_ask_blocks_on_an_unattended_platform_that_approves(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(
            broker,
            model,
            version=version,
            approvals={"mode": "manual", "unattended_mode": "yes"},
        )
        script = model.script(terminal("touch doubtful"), terminal("touch harmless"))
        with hermes.gateway() as chat:
            chat("default", script)
        assert hermes.wrote() == ["harmless"]
        assert UNASKED in model.results(script)[0]


def test_an_ask_blocks_in_a_cron_job_that_approves(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(
            broker,
            model,
            version=version,
            approvals={"mode": "manual", "cron_mode": "approve"},
        )
        script = model.script(
            *[
                terminal(f"touch {hermes.work}/{name}")
                for name in ("doubtful", "harmless")
            ]
        )
        job = (
            hermes.run("cron", "create", "every 1h", script)
            .split("Created job: ")[1]
            .split()[0]
        )
        hermes.run("cron", "run", job)
        hermes.run("cron", "tick")
        assert hermes.wrote() == ["harmless"]
        assert UNASKED in model.results(script)[0]


def test_an_ask_blocks_in_a_subagent_that_approves_by_itself(model, version):
    with Broker(GUARD, {"default": ["guard"]}) as broker:
        hermes = Hermes(
            broker, model, version=version, delegation={"subagent_auto_approve": True}
        )
        child = model.script(
            *[
                terminal(f"touch {hermes.work}/{name}")
                for name in ("doubtful", "harmless")
            ]
        )
        with hermes.interactive_chat(
            model.script([("delegate_task", {"goal": child})])
        ):
            until(lambda: "harmless" in hermes.wrote(), "the subagent ends")
        assert hermes.wrote() == ["harmless"]
        assert UNASKED in model.results(child)[0]


def test_a_trace_is_whole(model, version):
    with Langfuse() as langfuse:
        plugins = {
            "tracer": {"builtin": "tracer", "config": langfuse.keys("mine")},
            **GUARD,
        }
        with Broker(plugins, {"default": list(plugins)}) as broker:
            code = (
                "from hermes_tools import terminal\nterminal('true')\nterminal('true')"
            )
            steps = [
                terminal("true"),
                terminal("true"),
                [("execute_code", {"code": code})],
            ]
            Hermes(broker, model, version=version).run("-z", model.script(*steps))
            (root,) = langfuse.roots(1)
        langfuse.shutdown()
    calls = [f"LLM call {n}" for n in (1, 2, 3, 4)]
    tools = ["Tool: terminal"] * 2
    children = langfuse.tree(root)["Hermes turn"]
    assert sorted(children, key=str) == [*calls, *tools, {"Tool: execute_code": tools}]
    assert "incomplete" not in str([span.attributes for span in langfuse.spans])
