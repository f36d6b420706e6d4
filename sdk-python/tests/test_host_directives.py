"""What a hosted plugin's callbacks return, behind a real broker."""

import pytest

from rig.broker import Broker, hosted
from rig.plugins import write_plugin

PAYLOADS = {
    "pre_tool_call": {"tool_name": "t", "args": {"a": 1, "b": {"c": 2}}},
    "pre_gateway_dispatch": {"text": "hi"},
    "post_gateway_admission": {"text": "hi"},
    "pre_transcription": {"options": {"model": "m"}},
    "transform_api_error_classification": {"classification": {}},
    "pre_verify": {"final_response": "Done."},
    "pre_llm_call": {},
    "transform_tool_result": {"tool_name": "t", "result": "raw"},
    "transform_terminal_output": {"output": "raw"},
    "transform_llm_output": {"response_text": "raw"},
    "tool_request": {"tool_name": "t", "args": {"a": 1}},
    "llm_request": {"request": {"a": 1}},
}
# Each hook has two callbacks, and the payload tells each what to return.
PLUGIN = f"""
def register(ctx):
    for hook in {list(PAYLOADS)}:
        is_middleware = hook.endswith("_request")
        add = ctx.register_middleware if is_middleware else ctx.register_hook
        add(hook, lambda first, args=None: eval(first))
        add(hook, lambda second, args=None: eval(second))
"""
BLOCK = "dict(action='block', message='No.')"
ASK = "dict(action='approve', message='Sure?')"
BLOCKED = {"verdict": "block", "cause": "policy", "message": "No."}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    plugin = hosted(
        write_plugin(tmp_path_factory.mktemp("p"), PLUGIN), "decide", PAYLOADS
    )
    with Broker({"p": plugin}, {"work": ["p"]}) as broker:
        yield broker


def answer(broker, hook, first, second="None"):
    return broker.emit(hook, "work", first=first, second=second, **PAYLOADS[hook])


@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        ("{}", "dict(action='allow')", {"verdict": "allow", "value": None}),
        (ASK, "None", {"verdict": "ask", "message": "Sure?"}),
        (ASK, BLOCK, BLOCKED),
        ("1 / 0", BLOCK, BLOCKED),
        ("dict(decision='block', reason='No.')", "None", BLOCKED),
        (f"asyncio.sleep(0, {BLOCK})", "None", BLOCKED),
        ("dict(action='block')", "None", {"verdict": "block", "cause": "policy"}),
        ("dict(action='modify', args={'b': {}})", "None", {"value": {"a": 1, "b": {}}}),
        (
            "dict(action='modify', args={'a': 3})",
            "dict(decision='modify', tool_input={'d': 4})",
            {"value": {"a": 3, "b": {"c": 2}, "d": 4}},
        ),
        ("args['b'].clear()", ASK, {"verdict": "ask", "value": {"a": 1, "b": {}}}),
        ("args.clear()", "None", {"verdict": "allow", "value": {}}),
        ("args.update(a='x')", f"{BLOCK} if args['a'] == 'x' else None", BLOCKED),
    ],
)
def test_tool_call_directives(broker, first, second, wanted):
    assert wanted.items() <= answer(broker, "pre_tool_call", first, second).items()


@pytest.mark.parametrize(
    ("hook", "first", "second", "wanted"),
    [
        ("pre_gateway_dispatch", "None", "dict(action='skip', reason='No.')", BLOCKED),
        (
            "pre_gateway_dispatch",
            "dict(action='allow')",
            "dict(action='skip')",
            {"verdict": "allow"},
        ),
        (
            "pre_gateway_dispatch",
            "dict(action='rewrite', text='ho')",
            "None",
            {"value": "ho"},
        ),
        (
            "post_gateway_admission",
            "None",
            "dict(action='handled', reply='No.')",
            BLOCKED,
        ),
        (
            "pre_transcription",
            "dict(model='n')",
            "dict(prompt='p')",
            {"value": {"model": "n", "prompt": "p"}},
        ),
        (
            "transform_api_error_classification",
            "dict(reason='a')",
            "dict(reason='b')",
            {"value": {"reason": "a"}},
        ),
        ("pre_verify", "dict(action='continue', message='No.')", "None", BLOCKED),
        ("pre_verify", "None", "dict(decision='block', reason='No.')", BLOCKED),
        ("pre_llm_call", "'one'", "dict(context='two')", {"context": "one\n\ntwo"}),
        ("pre_llm_call", "''", "dict(context=None)", {"context": None}),
        ("transform_tool_result", "''", "'second'", {"value": ""}),
        ("transform_terminal_output", "None", "'second'", {"value": "second"}),
        ("transform_llm_output", "''", "'second'", {"value": "second"}),
        (
            "tool_request",
            "dict(args={'b': 2})",
            "dict(args={'c': 3}, source='me')",
            {"value": {"c": 3}},
        ),
        ("llm_request", "dict(request={'b': 2})", "None", {"value": {"b": 2}}),
    ],
)
def test_other_directives(broker, hook, first, second, wanted):
    assert wanted.items() <= answer(broker, hook, first, second).items()


@pytest.mark.parametrize(
    "returned",
    [
        "False",
        "'block'",
        "dict(action='deny')",
        "dict(block=True)",
        "dict(action='allow', decision='deny')",
        "dict(action='modify')",
        "dict(action='modify', args='a')",
    ],
)
def test_an_unknown_or_malformed_directive_is_a_failure(broker, returned):
    failed = answer(broker, "pre_tool_call", returned)
    assert (failed["verdict"], failed["cause"]) == ("block", "failure")
    assert "MalformedDirective" in failed["message"]


@pytest.mark.parametrize("raising", ["{}['pay' + 'load']", "sys.exit('pay' + 'load')"])
def test_a_raise_fails_that_call_only_and_logs_no_payload(broker, raising):
    assert answer(broker, "pre_tool_call", raising, raising)["cause"] == "failure"
    assert answer(broker, "pre_tool_call", "None")["verdict"] == "allow"
    assert broker.plugin("work", "p")["restarts"] == 0
    assert "payload" not in broker.log()
