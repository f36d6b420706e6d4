"""Other people's plugins, unchanged, under real Hermes.

The plugins run once in Hermes's process and once as sidecars, and must do the same.
"""

import json
import signal
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from rig.backends import Langfuse
from rig.broker import Broker, hosted
from rig.hermes import Hermes
from rig.model import terminal
from rig.plugins import write_plugin

BUNDLED = ["security-guidance", "disk-cleanup", "observability/langfuse"]
RISKY = [
    (
        "write_file",
        {"path": "risky.py", "content": "import pickle\npickle.loads(data)\n"},
    )
]


@pytest.fixture(scope="module")
def langfuse():
    with Langfuse() as server:
        # Langfuse's own SDK does not send this header.
        del server.wanted_headers["x-langfuse-ingestion-version"]
        yield server
        server.shutdown()


def settings(project, langfuse, model, folder):
    return {
        "HERMES_LANGFUSE_PUBLIC_KEY": f"pk-lf-{project}",
        "HERMES_LANGFUSE_SECRET_KEY": f"sk-lf-{project}",
        "HERMES_LANGFUSE_BASE_URL": langfuse.url,
        "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION": "gzip",
        "LLM_API_CALL_DATA_DIR": str(folder),
        "HTTP_PROXY": model.url,
        "HTTPS_PROXY": model.url,
        "NO_PROXY": "127.0.0.1,localhost",
    }


def play(broker, hermes, model, folder, **env):
    """Runs a turn that gives each plugin something to do, and returns the effects."""
    scratch = hermes.root / "test_scratch.py"
    kept = hermes.root / "kept.py"
    script = model.script(RISKY, terminal(f"touch {scratch} {kept}"))
    hermes.run("chat", "-q", script, **env)
    broker.end(signal.SIGTERM)  # It drains the observers.
    with closing(sqlite3.connect(folder / "llm-call-log.db")) as log:
        columns = (
            "model, provider, total_tokens, finish_reason, message_count, "
            "tool_count, assistant_tool_call_count"
        )
        calls = log.execute(
            f"SELECT {columns}, raw_request IS NOT NULL FROM llm_api_calls ORDER BY id"
        ).fetchall()
    messages = json.loads(model.heard(script))[-1]["messages"]

    def first_from(role):
        return next(entry["content"] for entry in messages if entry["role"] == role)

    return SimpleNamespace(
        prompt=first_from("user").replace(script, ""),
        written=first_from("tool").replace(str(broker.home), ""),
        left=[path.name for path in (scratch, kept) if path.exists()],
        calls=calls,
    )


@pytest.fixture(scope="module")
def inside(model, langfuse, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inside")
    with Broker({}, {"default": []}) as broker:
        hermes = Hermes(
            broker, model, plugins={"enabled": [*BUNDLED, "logger", "creed"]}
        )
        # Hermes 0.19.0 refuses their entry points, which name a function.
        hermes.add_plugin("logger", "from hermes_llm_api_call_logger import register")
        hermes.add_plugin("creed", "from creedspace import register")
        return play(
            broker, hermes, model, folder, **settings("inside", langfuse, model, folder)
        )


@pytest.fixture(scope="module")
def beside(model, langfuse, tmp_path_factory):
    folder = tmp_path_factory.mktemp("beside")
    env = {**settings("beside", langfuse, model, folder), "HOME": str(folder)}
    plugins = {
        "guidance": hosted(
            "security-guidance",
            "decide",
            ["pre_tool_call", "transform_tool_result"],
            env=env,
        ),
        "cleanup": hosted("disk-cleanup", "observe", env=env),
        "langfuse": hosted("langfuse", "observe", env=env),
        "logger": hosted("llm-api-call-logger", "observe", env=env),
        "creed": hosted(
            "creedspace", "decide", ["pre_llm_call"], env=env, ignore=["tool_execution"]
        ),
    }
    with Broker(plugins, {"default": list(plugins)}) as broker:
        return play(broker, Hermes(broker, model), model, folder)


def test_security_guidance_annotates_a_risky_write(inside, beside):
    assert beside.written == inside.written
    assert "Security guidance" in beside.written


def test_disk_cleanup_deletes_its_tracked_file(inside, beside):
    assert beside.left == inside.left == ["kept.py"]


def test_the_call_logger_records_each_request(inside, beside):
    assert beside.calls == inside.calls
    assert len(beside.calls) == 3


def test_creedspace_adds_its_constitution(inside, beside):
    assert beside.prompt == inside.prompt
    assert "Creed Space" in beside.prompt


def test_langfuse_exports_the_same_trace(inside, beside, langfuse):
    def generations(project):
        spans = [
            span.attributes
            for span in sorted(langfuse.spans, key=lambda span: span.start)
            if span.project == project
        ]
        return [
            (
                [call["name"] for call in json.loads(span["output"])["tool_calls"]],
                span["usage_details"],
            )
            for span in spans
            if span["type"] == "generation"
        ]

    # Langfuse's SDK gives a root a made-up parent, so it is found by name.
    trees = {
        span.project: langfuse.tree(span)
        for span in langfuse.spans
        if span.name == "Hermes turn"
    }
    assert trees["beside"] == trees["inside"]
    assert "Tool: terminal" in str(trees["beside"])
    assert generations("beside") == generations("inside")
    assert [tools for tools, _ in generations("beside")] == [
        ["write_file"],
        ["terminal"],
        [],
    ]


TAINT = """
tainted = set()

def after(session_id, result):
    # The next call would overtake this one in that time, if Hermes did not wait.
    time.sleep(0.5)
    if "classified" in result:
        tainted.add(session_id)

def before(session_id):
    return {"action": "block", "message": "Tainted."} if session_id in tainted else None

def register(ctx):
    ctx.register_hook("post_tool_call", after)
    ctx.register_hook("pre_tool_call", before)
"""


def test_a_guard_that_keeps_state_sees_each_result_before_the_next_call(
    model, tmp_path
):
    plugin = hosted(
        write_plugin(tmp_path / "taint", TAINT),
        "decide",
        ["pre_tool_call", "post_tool_call"],
    )
    with Broker({"taint": plugin}, {"default": ["taint"]}) as broker:
        hermes = Hermes(broker, model)
        script = model.script(
            terminal("touch before"),
            terminal("echo classified"),
            terminal("touch after"),
        )
        hermes.run("-z", script)
        assert hermes.wrote() == ["before"]
        assert "Tainted." in model.heard(script)
