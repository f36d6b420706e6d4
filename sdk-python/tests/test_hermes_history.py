"""The history of a real Hermes's turn."""

import json

from rig import until
from rig.broker import Broker, scripted
from rig.hermes import Hermes
from rig.model import terminal


def test_a_turn_is_kept_with_its_block_its_rewrite_and_its_tokens(model, version):
    hooks = {"pre_tool_call": ["transform", "veto"]}
    plugins = {"guard": scripted(hooks, block="forbidden", swap={"before": "after"})}
    with Broker(plugins, {"default": ["guard", "audit"]}, history={}) as broker:
        hermes = Hermes(broker, model, version=version)
        hermes.run(
            "-z", model.script(terminal("echo forbidden"), terminal("echo before"))
        )
        broker.events("default", "on_session_end")
        until(lambda: broker.plugin("default", "history")["queued"] == 0)

        def log(*filters):
            lines = broker.run("log", "--json", *filters).splitlines()
            return [json.loads(line) for line in lines]

        [blocked] = log("--verdict", "block")
        [rewritten] = log("--verdict", "rewrite")
        assert rewritten["original"] == {"command": "echo before"}
        assert rewritten["payload"]["args"] == {"command": "echo after"}
        assert "blocked by guard" in broker.run(
            "log", "--session", blocked["session_id"]
        )

        answers = broker.events("default", "post_api_request")
        [usage] = json.loads(broker.run("usage", "--json"))
        assert usage["requests"] == len(answers) == 3
        for name in ["input_tokens", "output_tokens"]:
            assert usage[name] == sum(it["payload"]["usage"][name] for it in answers)
