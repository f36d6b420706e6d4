"""Real Hermes, through the broker, into real Arize Phoenix, over HTTP and over gRPC."""

from rig import until
from rig.backends import Proxy, phoenix
from rig.broker import Broker, scripted
from rig.hermes import Hermes
from rig.model import terminal


def tree(spans, root):
    """Returns a span's name, or a dict from its name to its children's trees."""
    name = f"{root['span_kind']} {root['name']}"
    if root["status_code"] == "ERROR":
        name += "!"
    children = [
        span for span in spans if span["parent_id"] == root["context"]["span_id"]
    ]
    if not children:
        return name
    children.sort(key=lambda child: child["start_time"])
    return {name: [tree(spans, child) for child in children]}


def test_a_tool_turn_a_delegation_and_a_failed_turn_arrive_whole(model):
    with phoenix() as (url, grpc_url, read), Proxy() as proxy:
        tracer = {"builtin": "tracer", "env": {"OTEL_EXPORTER_OTLP_ENDPOINT": url}}
        over_grpc = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": grpc_url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
            "HTTPS_PROXY": proxy.url,
            "NO_PROXY": "",
        }
        plugins = {
            "tracer": tracer,
            "grpc": {"builtin": "tracer", "env": over_grpc},
            "guard": scripted({"pre_tool_call": "veto"}, block="forbidden"),
        }
        profiles = {"default": [], "alpha": ["tracer", "guard"], "beta": ["grpc"]}
        with Broker(plugins, profiles, closing={"after_error": "3s"}) as broker:
            hermes = Hermes(
                broker, model, ["alpha", "beta"], gateway={"multiplex_profiles": True}
            )
            tools = model.script(
                terminal("echo hello"), terminal("touch forbidden"), "Said hello."
            )
            with hermes.gateway() as chat:
                chat("alpha", tools, "one")
                chat(
                    "alpha",
                    model.script(
                        [("delegate_task", {"goal": model.script(terminal("true"))})]
                    ),
                    "one",
                )
                chat("alpha", model.script(400), "two")
                chat("beta", model.script(terminal("exit 3")), "three")
                until(lambda: len(read("beta")) == 4, "a turn arrives over gRPC")
                until(
                    lambda: sum(not span["parent_id"] for span in read("alpha")) == 3,
                    "three traces arrive",
                )
        spans, of_beta = read("alpha"), read("beta")
    assert set(proxy.ports) == {int(grpc_url.rpartition(":")[2])}

    roots = sorted(
        (span for span in spans if not span["parent_id"]),
        key=lambda span: span["start_time"],
    )
    llm = "LLM chat mock"
    tool = "TOOL execute_tool terminal"
    delegation = {
        "TOOL execute_tool delegate_task": [
            {"AGENT invoke_agent subagent": [llm, tool, llm]}
        ]
    }
    assert [tree(spans, root) for root in roots] == [
        {
            "AGENT invoke_agent hermes": [
                llm,
                tool,
                llm,
                {f"{tool}!": ["GUARDRAIL hookwire pre_tool_call!"]},
                llm,
            ]
        },
        {"AGENT invoke_agent hermes": [llm, delegation, llm]},
        {"AGENT invoke_agent hermes!": [f"{llm}!"]},
    ]
    assert [tree(of_beta, span) for span in of_beta if not span["parent_id"]] == [
        {"AGENT invoke_agent hermes": [llm, f"{tool}!", llm]}
    ]
    assert len({span["context"]["trace_id"] for span in spans}) == 3
    assert "as scripted" in roots[2]["status_message"]
    assert roots[0]["attributes"]["input.value"] == tools
    assert "Said hello." in roots[0]["attributes"]["output.value"]
    common = {
        (
            span["attributes"]["session.id"],
            span["attributes"]["hookwire.profile"],
            span["attributes"]["hookwire.platform"],
        )
        for span in spans
    }
    assert common == {("one", "alpha", "api_server"), ("two", "alpha", "api_server")}

    # The model reported 100 prompt tokens, 30 of them cached, and 20 completion
    # tokens, 5 of them reasoning.
    counts = {
        "prompt": 100,
        "completion": 20,
        "total": 120,
        "prompt_details.cache_read": 30,
        "completion_details.reasoning": 5,
    }
    answered = [
        span["attributes"]
        for span in spans
        if span["span_kind"] == "LLM" and span["status_code"] == "OK"
    ]
    reported = [
        {name: span[f"llm.token_count.{name}"] for name in counts} for span in answered
    ]
    assert reported == [counts] * 7
    assert all(
        span["llm.input_messages.0.message.role"] == "system" for span in answered
    )
