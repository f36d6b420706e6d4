"""Real Hermes, through the broker, into real Arize Phoenix."""

from rig import until
from rig.backends import phoenix
from rig.broker import Broker, scripted
from rig.hermes import Hermes
from rig.model import terminal


def tree(spans, span):
    children = sorted(
        (it for it in spans if it["parent_id"] == span["context"]["span_id"]), key=lambda it: it["start_time"]
    )
    name = f"{span['span_kind']} {span['name']}" + ("!" if span["status_code"] == "ERROR" else "")
    return {name: [tree(spans, child) for child in children]} if children else name


def test_a_tool_turn_a_delegation_and_a_failed_turn_arrive_whole(model):
    with phoenix() as (url, read):
        tracer = {"builtin": "tracer", "env": {"OTEL_EXPORTER_OTLP_ENDPOINT": url}}
        plugins = {"tracer": tracer, "guard": scripted({"pre_tool_call": "veto"}, block="forbidden")}
        with Broker(plugins, {"default": [], "alpha": ["tracer", "guard"]}, closing={"after_error": "3s"}) as broker:
            hermes = Hermes(broker, model, ["alpha"], gateway={"multiplex_profiles": True})
            tools = model.script(terminal("echo hello"), terminal("touch forbidden"), "Said hello.")
            with hermes.gateway() as chat:
                chat("alpha", tools, "one")
                chat("alpha", model.script([("delegate_task", {"goal": model.script(terminal("true"))})]), "one")
                chat("alpha", model.script(400), "two")
                until(lambda: sum(not it["parent_id"] for it in read("alpha")) == 3, "three traces arrive")
        spans = read("alpha")

    roots = sorted((it for it in spans if not it["parent_id"]), key=lambda it: it["start_time"])
    llm, tool = "LLM chat mock", "TOOL execute_tool terminal"
    delegation = {"TOOL execute_tool delegate_task": [{"AGENT invoke_agent subagent": [llm, tool, llm]}]}
    assert [tree(spans, root) for root in roots] == [
        {"AGENT invoke_agent hermes": [llm, tool, llm, {f"{tool}!": ["GUARDRAIL hookwire pre_tool_call!"]}, llm]},
        {"AGENT invoke_agent hermes": [llm, delegation, llm]},
        {"AGENT invoke_agent hermes!": [f"{llm}!"]},
    ]
    assert len({it["context"]["trace_id"] for it in spans}) == 3 and "as scripted" in roots[2]["status_message"]
    assert roots[0]["attributes"]["input.value"] == tools and "Said hello." in roots[0]["attributes"]["output.value"]
    common = {
        (it["attributes"]["session.id"], it["attributes"]["hookwire.profile"], it["attributes"]["hookwire.platform"])
        for it in spans
    }
    assert common == {("one", "alpha", "api_server"), ("two", "alpha", "api_server")}

    # The model reported 100 prompt tokens, 30 of them cached, and 20 completion tokens, 5 of them reasoning.
    counts = {
        "prompt": 100,
        "completion": 20,
        "total": 120,
        "prompt_details.cache_read": 30,
        "completion_details.reasoning": 5,
    }
    answered = [it["attributes"] for it in spans if it["span_kind"] == "LLM" and it["status_code"] == "OK"]
    assert [{name: it[f"llm.token_count.{name}"] for name in counts} for it in answered] == [counts] * 7
    assert all(it["llm.input_messages.0.message.role"] == "system" for it in answered)
