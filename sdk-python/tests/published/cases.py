"""The plugins, and what each is put through.

In a case's .env, configuration, files and tool calls, `{home}` stands for the throwaway
home, and `{backend}` for the URL of the stand-in for the plugin's service. Hermes's
home is `{home}/hermes`, and it works in `{home}/work`.

Hermes 0.19.0 refuses an entry point that names a function, so those run on 0.22.2.
"""

import json
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from rig.model import terminal

NEWER = "0.22.2"


def accept_all(_request):
    return 200, {}


def backend_calls(side):
    """Returns what the plugin asked of its service, and with which credentials."""
    return [
        f"{request.path} {request.headers['authorization']}"
        for request in side.backend.requests
    ]


@dataclass(kw_only=True)
class Case:
    # The plugin's entry in `plugins.enabled`.
    name: str
    # Its wheel, and whatever that needs and Hermes lacks. A bundled plugin has none.
    packages: Sequence[str] = ()
    hermes: str = "0.19.0"
    in_ci: bool = False
    # For a plugin that must stay in Hermes, a pattern for the reason that is given.
    stays: str = ""
    # A setting that `import` advises, without which the plugin behaves otherwise.
    remedy: str = ""

    dotenv: dict = field(default_factory=dict)
    # Variables that only Hermes's process has, as a kanban worker's are.
    variables: dict = field(default_factory=dict)
    # Top-level keys of config.yaml.
    config: dict = field(default_factory=dict)
    # Paths under the home, each with its text or with data to write as JSON.
    files: dict = field(default_factory=dict)
    # A shell script that runs in the working directory once the files are written.
    prepare: str = ""
    # Takes a request to the plugin's service, and returns a status and JSON data.
    backend: Callable = accept_all

    # Each line is a slash command, or the list of the model's steps in one turn.
    chat: list
    # Arguments for `hermes`, to run after the chat.
    subcommands: Sequence[str] = ()

    # Takes the `Side` once all has ended, and returns what else must be the same.
    effects: Callable = backend_calls
    # Texts that parts of the record must have, so that it proves something.
    expected: dict
    # The names in the working directory at the end.
    leaves: list = field(default_factory=list)


def call(tool, **args):
    return [(tool, args)]


def deferred(tool, **args):
    """Returns the step by which Hermes 0.22 lets a model call a plugin's tool."""
    return call("tool_call", name=tool, arguments=args)


def write(path, content="text\n"):
    return call("write_file", path=path, content=content)


def judge(allow, deny, status=200):
    """Returns a service that denies whatever mentions the word "forbidden"."""
    return lambda request: (
        (status, deny) if b"forbidden" in request.body else (200, allow)
    )


def hook_events(side):
    """Returns the hook, the deployment and the tool of each row that was ingested."""
    rows = []
    for request in side.backend.requests:
        batch = json.loads(request.body)
        rows += [dict(zip(batch["columns"], row, strict=True)) for row in batch["data"]]
    return ["{hook_name} {deployment_id} {tool_name}".format(**row) for row in rows]


def logged_calls(side):
    (path,) = side.home.rglob("llm-call-log.db")
    columns = "profile, workspace, worker, model, total_tokens, finish_reason"
    with closing(sqlite3.connect(path)) as log:
        return log.execute(f"SELECT {columns} FROM llm_api_calls").fetchall()


def span_names(side):
    # `python -m published` runs without this package.
    from opentelemetry.proto.collector.trace.v1 import trace_service_pb2

    export = trace_service_pb2.ExportTraceServiceRequest
    return sorted(
        span.name
        for request in side.backend.requests
        for resource in export.FromString(request.body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    )


# If a guard fails, this only makes one more file in the throwaway folder.
GUARDED_TURN = [write("allowed"), write("forbidden")]
PLAIN_TURN = [terminal("echo hello")]

GUARDS = [
    Case(
        name="acp",
        packages=["acp-hermes==0.3.2"],
        in_ci=True,
        dotenv={"ACP_API_BASE": "{backend}"},
        files={".acp/credentials": "token-in-home"},
        backend=judge({"decision": "allow"}, {"decision": "deny", "reason": "Rule 7"}),
        chat=[GUARDED_TURN],
        expected={"told": ["Rule 7"], "effects": ["token-in-home"]},
        leaves=["allowed"],
    ),
    Case(
        name="blackwall",
        packages=["blackwall-hermes-plugin==0.1.0", "blackwall-sdk==0.1.0"],
        dotenv={
            "BLACKWALL_BASE_URL": "{backend}",
            "BLACKWALL_API_KEY": "key-in-dotenv",
            "BLACKWALL_MODE": "enforce",
        },
        backend=judge(
            {"id": "first", "recommendation": "GO"},
            {"id": "second", "recommendation": "STOP", "red_flags": [{"code": "R7"}]},
        ),
        chat=[GUARDED_TURN],
        expected={"told": ["R7"], "effects": ["first", "key-in-dotenv"]},
        leaves=["allowed"],
    ),
    Case(
        name="vinctor",
        packages=["vinctor-hermes-plugin==0.5.0"],
        hermes=NEWER,
        dotenv={
            "VINCTOR_ENDPOINT": "{backend}",
            "VINCTOR_AGENT_KEY": "key",
            "VINCTOR_GRANT_REF": "grant",
            "VINCTOR_HERMES_TIMEOUT_MS": "20000",
        },
        backend=judge({"decision": "permit", "audit_event_id": "a1"}, {}, status=403),
        chat=[GUARDED_TURN],
        expected={"told": ["action_denied"]},
        leaves=["allowed"],
    ),
    Case(
        name="preloop",
        # The plugin imports none of the many packages that the server needs.
        packages=["preloop-hermes-plugin==0.3.1", "preloop==0.17.1"],
        config={
            "preloop": {
                "control": {
                    "control_ws_url": "{backend}",
                    "bearer_token": "token-in-config",
                    "runtime_principal_id": "tests",
                }
            }
        },
        backend=judge({"decision": "allow"}, {"decision": "deny", "reason": "Rule 7"}),
        chat=[GUARDED_TURN],
        expected={"told": ["Rule 7"], "effects": ["token-in-config"]},
        leaves=["allowed"],
    ),
]

PROVIDERS = [
    Case(
        name="hardproof",
        remedy="ignore: [own_calls]",
        packages=["hardproof==1.0.1"],
        files={
            "work/.hardproof/config.yaml": {
                "verification_checks": [
                    {
                        "name": "readme",
                        "command": "test -f README",
                        "required": True,
                        "timeout_seconds": 60,
                    }
                ]
            },
            "work/.gitignore": ".hardproof\n",
            "work/README": "A project.\n",
        },
        prepare="git init -q; git add .; "
        "git -c user.name=Tests -c user.email=tests@localhost commit -qm Start",
        chat=[
            "/hardproof start standard Tidy the project",
            [
                call("skill_view", name="hardproof:verify"),
                write("forbidden"),
                call("hardproof_run", action="status"),
                # This one runs the check through `ctx.dispatch_tool`.
                call("hardproof_verify"),
            ],
            "/hardproof status",
        ],
        subcommands=["hardproof status", "hardproof start no-such-profile"],
        expected={
            "offered": ["hardproof_verify"],
            "told": ['"check":"readme","exit_code":0', "name: verify", "is blocked"],
            "shown": ["INTAKE"],
        },
        leaves=[".git", ".gitignore", ".hardproof", "README"],
    ),
    Case(
        name="hermes-tweet",
        packages=["hermes-tweet==0.1.16"],
        in_ci=True,
        # Without one more variable, `check_fn` must keep `tweet_action` from the model.
        dotenv={"XQUIK_BASE_URL": "{backend}", "XQUIK_API_KEY": "key-in-dotenv"},
        backend=lambda request: (200, {"served": request.path}),
        chat=[
            [
                call("skill_view", name="hermes-tweet:hermes-tweet"),
                call("tweet_explore", query="trends"),
                call("tweet_read", path="/api/v1/x/trends", query={"count": 3}),
            ],
            "/xtrends science",
        ],
        expected={
            "offered": ["name: tweet_explore", "name: tweet_read"],
            "told": ["trends?count=3", "name: hermes-tweet"],
            "shown": ["trends?category=science"],
            "effects": ["key-in-dotenv"],
        },
    ),
    Case(
        name="hermes-loop",
        packages=["hermes-loop-plugin==1.0.2"],
        hermes=NEWER,
        chat=[
            [deferred("init_loop", total_tasks=3), deferred("complete_task")],
            [deferred("loop_status")],
        ],
        expected={"offered": ["init_loop"], "told": ["1/3"]},
        leaves=[".hermes-loop-state.json"],
    ),
    Case(
        name="sagtask",
        packages=["sagtask==2.2.1"],
        hermes=NEWER,
        # The task is there already, because the tool that makes one pushes to GitHub.
        files={
            ".hermes/sag_tasks/.active_task": "move",
            ".hermes/sag_tasks/move/.sag_task_state.json": {
                "sag_task_id": "move",
                "name": "Move house",
                "status": "active",
                "current_phase_id": "pack",
                "current_step_id": "books",
                "phases": [
                    {
                        "id": "pack",
                        "name": "Pack",
                        "steps": [{"id": "books", "name": "Box the books"}],
                    }
                ],
            },
        },
        chat=[
            [deferred("sag_task_list"), deferred("sag_task_status")],
            "/sagtask help",
        ],
        expected={
            "offered": ["sag_task_status"],
            "told": ["Move house", "Box the books"],
            "shown": ["SagTask"],
        },
    ),
    Case(
        name="uncomment",
        packages=["uncomment-hermes-plugin==3.10.3"],
        hermes=NEWER,
        chat=[[call("skills_list"), call("skill_view", name="uncomment:uncomment")]],
        expected={"told": ["name: uncomment"]},
    ),
    Case(
        name="hermead",
        packages=["hermead==0.2.0"],
        files={"work/.hermes/hermead.yaml": {"ignore_paths": ["only-here"]}},
        chat=[PLAIN_TURN, "/hermead config"],
        expected={"shown": ["{home}/work/.hermes/hermead.yaml", "only-here"]},
        leaves=[".hermes"],
    ),
]

WATCHERS = [
    Case(
        name="noisegate",
        packages=["noisegate-hermes==0.3.3"],
        files={"work/pytest": "seq -f 'test_%g PASSED' 400; echo '400 passed in 1s'"},
        prepare="chmod +x pytest",
        chat=[[terminal("./pytest")]],
        expected={"told": ["[noisegate"]},
        leaves=["pytest"],
    ),
    Case(
        name="agentguard",
        packages=["agentguard-hermes==0.1.0"],
        prepare='agentguard-hermes install --hermes-dir "$HERMES_HOME"',
        dotenv={
            "AGENTGUARD_TIMEPLUS_URL": "{backend}",
            "AGENTGUARD_DEPLOYMENT_ID": "from-dotenv",
        },
        chat=[PLAIN_TURN],
        effects=hook_events,
        expected={"effects": ["post_tool_call from-dotenv terminal"]},
    ),
    Case(
        name="llm-api-call-logger",
        packages=["hermes-llm-api-call-logger==1.1.3"],
        hermes=NEWER,
        variables={"HERMES_KANBAN_TASK": "t_1", "HERMES_KANBAN_WORKSPACE": "desk"},
        chat=["/calls latest", PLAIN_TURN],
        effects=logged_calls,
        expected={"effects": ["t_1", "desk"], "shown": ["no records"]},
    ),
]

# Each of these needs something that only Hermes's own process has.
STAYING = [
    Case(
        name="intaris",
        packages=["hermes-intaris==0.1.0"],
        # It guards by replacing the handlers in Hermes's registry. Hermes registers its
        # own tools too late for that, so the case calls a tool of the plugin's service.
        stays="registry",
        dotenv={"INTARIS_URL": "{backend}", "INTARIS_API_KEY": "key"},
        backend=judge(
            {"tools": [{"server": "notes", "name": "erase"}]},
            {"decision": "deny", "reasoning": "Rule 7"},
        ),
        chat=[[call("notes_erase", note="forbidden")]],
        expected={"offered": ["notes_erase"], "told": ["Rule 7"]},
    ),
    Case(
        name="agentsfence",
        packages=["agentsfence==0.2.0a9", "pyyaml==6.0.3"],
        hermes=NEWER,
        # It blocks every tool unless it finds itself, alone, among Hermes's hooks.
        stays="hermes_cli.plugins|tools.approval|registry|auxiliary",
        files={"work/notes": "Readable.\n"},
        chat=[[call("read_file", path="notes"), write("forbidden")]],
        expected={"told": ["AgentsFence", "Readable."]},
        leaves=["notes"],
    ),
    Case(
        name="creedspace",
        packages=["creedspace-hermes==0.1.0"],
        hermes=NEWER,
        stays="wrap|tool_execution",
        chat=[PLAIN_TURN],
        expected={"told": ["Creed Space"]},
    ),
    Case(
        name="session-titler",
        packages=["hermes-session-titler==1.2.3"],
        hermes=NEWER,
        # Its command takes the chat from a private attribute of the plugin manager.
        stays="_cli_ref|plugin.manager|hermes_cli.plugins",
        chat=[["A fine title"], "/retitle"],
        expected={"shown": ["updated: A fine title"]},
    ),
    Case(
        name="jev",
        packages=["jev-hermes==1.0.0"],
        hermes=NEWER,
        stays="context.engine",
        dotenv={"JEV_BASE_URL": "{backend}"},
        chat=[
            "/jev set filter_min_chars 4321",
            [deferred("jev_status")],
            "/jev config",
        ],
        expected={"offered": ["jev_decide"], "shown": ['"value": 4321, "source"']},
    ),
]

BUNDLED = [
    Case(
        name="disk-cleanup",
        in_ci=True,
        files={"hermes/report.txt": "Kept.\n"},
        chat=[
            [terminal("touch {home}/hermes/test_scratch.py {home}/hermes/kept.py")],
            "/disk-cleanup track {home}/hermes/report.txt research",
            "/disk-cleanup status",
        ],
        effects=lambda side: [path.name for path in side.hermes.root.glob("*.py")],
        expected={"shown": ["research"], "effects": ["/0: kept.py"]},
    ),
    Case(
        name="security-guidance",
        hermes=NEWER,
        chat=[[write("risky.py", "import pickle\npickle.loads(data)\n")]],
        expected={"told": ["Security guidance"]},
        leaves=["risky.py"],
    ),
    Case(
        name="observability/langfuse",
        dotenv={
            "HERMES_LANGFUSE_PUBLIC_KEY": "pk-lf-tests",
            "HERMES_LANGFUSE_SECRET_KEY": "sk-lf-tests",
            "HERMES_LANGFUSE_BASE_URL": "{backend}",
        },
        chat=[PLAIN_TURN],
        effects=span_names,
        expected={"effects": ["Hermes turn", "Tool: terminal"]},
    ),
    Case(
        name="google_meet",
        in_ci=True,
        chat=[[call("meet_status"), call("meet_join", url="not-a-meeting")]],
        subcommands=["meet status"],
        expected={
            "offered": ["name: meet_join"],
            "told": ["no active meeting"],
            "shown": ["no active meeting"],
        },
    ),
    Case(
        name="observability/nemo_relay",
        stays="wrap|_execution",
        # Without its SDK it only passes calls on, so the case is about where it runs.
        chat=[PLAIN_TURN],
        expected={"told": ['"output": "hello"']},
    ),
]

CASES = [*GUARDS, *PROVIDERS, *WATCHERS, *STAYING, *BUNDLED]
