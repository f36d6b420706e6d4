"""The web interface, in a real browser. Screenshots are left in .tools/ui."""

import contextlib
import http.client
import os
import signal
import urllib.parse

import pytest
from playwright.sync_api import expect

from rig import TOOLS, until
from rig.broker import LONG_DEADLINE, Broker
from rig.browser import Tab, chromium, served_ui

HOSTILE = "<img src=x onerror=alert(1)>\"'</pre><script>alert(2)</script>&amp;"
# A character that turns the text around, and a word that is wider than any screen.
UNRULY = f"{HOSTILE}\u202e{'w' * 300}"
SHOWN = f"{HOSTILE}\\u{{202e}}www"
NARROW = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
TOKEN = "admin-token-of-work"
REWRITE = """echo '{"action": "modify", "args": {"note": "<b>new</b>"}}'"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def broker():
    rule = {
        "name": "no-push",
        "when": "args.command.contains('push')",
        "message_expression": "args.command",
    }
    plugins = {
        "rules": {
            "builtin": "policy",
            "hooks": {"pre_tool_call": {"role": "veto", "deadline": LONG_DEADLINE}},
            "config": {"rules": [rule]},
        },
        "edit": {
            "exec": ["sh", "-c", REWRITE],
            "hooks": {
                "pre_tool_call": {
                    "role": "transform",
                    "tools": ["patch"],
                    "deadline": LONG_DEADLINE,
                }
            },
        },
    }
    tokens = [{"token": TOKEN, "profiles": ["work"]}]
    with Broker(
        plugins,
        {"work": ["edit", "rules"], "private": ["rules"]},
        history={"prices": {UNRULY: {"input": 2, "output": 0}}},
        listen={"admin": {"address": "127.0.0.1:0", "tokens": tokens}},
    ) as broker:
        yield broker


def play_session(broker, profile, text):
    """Replays a session that has `text` in every field that can hold any."""
    ids = {"session_id": text, "turn_id": text}
    child = {"parent_session_id": text, "child_session_id": f"{text}2"}
    usage = {"input_tokens": 500_000, "output_tokens": 7}

    def call(tool, command):
        names = {"tool_name": tool, "tool_call_id": command}
        return {**ids, **names, "args": {"command": command, text: text}, text: text}

    texts = dict.fromkeys(["user_message", "sender_id", "platform", "model"], text)
    broker.replay(
        profile,
        ("pre_llm_call", {**ids, **texts}),
        ("post_api_request", {**ids, "model": text, "usage": usage}),
        ("api_request_error", {**ids, "model": text, "error": {"message": text}}),
        ("pre_tool_call", call(text, text)),
        ("post_tool_call", {**call(text, text), "result": text, "status": text}),
        ("pre_tool_call", call("patch", f"edit {text}")),
        ("pre_tool_call", call("terminal", f"push {text}")),
        ("subagent_start", {**child, "child_goal": text}),
        ("post_api_request", {"session_id": f"{text}2", "model": "free"}),
        ("subagent_stop", {**child, "child_status": text, "child_summary": text}),
        ("post_llm_call", {**ids, "assistant_response": text}),
    )
    until(lambda: broker.plugin(profile, "history")["queued"] == 0)


def test_a_guards_message_keeps_its_backticks(browser, broker):
    play_session(broker, "work", "`id`")
    with served_ui(broker.env) as link:
        tab = Tab(browser, link)
        tab.open("decisions?verdict=block")
        tab.page.locator("a.main").click()
        expect(tab.page.locator("p.message")).to_have_text("push `id`")
        tab.open("sessions")
        tab.page.locator("a.main").click()
        expect(tab.page.locator(".under", has_text="no-push")).to_contain_text("`id`")


@pytest.mark.parametrize("screen", [{}, NARROW], ids=["wide", "narrow"])
def test_every_page_shows_hostile_text_as_text(browser, broker, screen):
    play_session(broker, "work", UNRULY)
    broker.run(
        "bypass", "rules", "--profile", "private", "--for", "1h", "--reason", HOSTILE
    )
    with served_ui(broker.env) as link:
        tab = Tab(browser, link, **screen)
        page = tab.page

        def check(*texts):
            tab.shows(*texts)
            tab.assert_sound()

        check("1 of 2 profiles is not guarded", f"bypassed: {HOSTILE}", "--end")

        tab.open("decisions")
        check(SHOWN, "Blocked", "Rewritten", "no-push")
        page.locator("a.main").first.click()
        check(f"push {SHOWN}", "message_expression: args.command", "program amp")
        tab.open("decisions?verdict=rewrite")
        page.locator("a.main").click()
        expect(page.locator(".diff .added")).to_have_text('+note: "<b>new</b>"')
        check("Each plugin's part")

        tab.open("sessions")
        check(SHOWN)
        page.locator("a.main").click()
        expect(page.locator(".subagent .steps .model")).to_contain_text("free")
        for kind in ["model", "failure", "call", "subagent", "answer"]:
            expect(page.locator(f".steps > .{kind}").first).to_contain_text(SHOWN)
        check("over $1.00")

        for by in ["model", "sender", "session"]:
            tab.open(f"usage?by={by}")
            check(SHOWN, "500,000", "leaves out 1 request")

        tab.open("try?profile=work")
        page.get_by_label("Command").fill(f"push {UNRULY}")
        page.get_by_role("button", name="Judge it").click()
        expect(page.locator("#call-outcome")).to_contain_text("by rule no-push")
        rule = "{name: no-push, when: 'tool == \"patch\"', ask: Sure?}"
        page.get_by_label("Rule, as in").fill(rule)
        page.get_by_role("button", name="Try it").click()
        check("Calls tried3", "Would ask1", "No longer stops1", f"edit {SHOWN}")
        page.get_by_label("Rule, as in").fill(f"when: {HOSTILE}\nblock: x")
        page.get_by_role("button", name="Try it").click()
        check("The rule has a mistake")

        query = urllib.parse.quote(UNRULY)
        for address in [
            f"decisions?profile={query}&text={query}&session={query}&period={query}",
            f"decisions?verdict={query}",
            f"decisions/one?position={query}",
            f"sessions/one?id={query}x",
            f"usage?by={query}",
            f"try?profile={query}&command={query}&rule={query}",
            query,
        ]:
            tab.open(address)
            tab.assert_sound()


def test_filters_live_rows_links_and_the_back_button_work_by_keyboard(browser, broker):
    with served_ui(broker.env) as link:
        tab = Tab(browser, link)
        page = tab.page
        tab.shows("2 of 2 profiles are not confirmed", "hookwire doctor")
        assert "secret" not in page.url
        for address in ["sessions", "usage", "decisions"]:
            tab.open(address)
            expect(page.locator(".empty")).to_be_visible()

        for command in ["git push", "ls"]:
            broker.emit(
                "pre_tool_call", "work", tool_name="terminal", args={"command": command}
            )
        calls = page.locator("a.main code")
        expect(calls).to_have_text(["ls", "git push"])

        page.keyboard.type("/PUSH\n")
        expect(calls).to_have_text(["git push"])
        expect(page.get_by_label("Search", exact=True)).to_be_focused()
        while not page.evaluate("document.activeElement.matches('a.main')"):
            page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        tab.shows("The rule")
        expect(page.locator("h1")).to_be_focused()

        # A colleague's browser has no secret. The page asks for one, and then goes on.
        shared = Tab(browser, page.url.replace("/#", "/?#"))
        shared.shows("This page needs its secret")
        shared.page.get_by_label("Link").fill(link)
        shared.page.keyboard.press("Enter")
        shared.shows("git push", "The rule")

        page.reload()
        tab.shows("The rule")
        page.go_back()
        expect(page.get_by_label("Search", exact=True)).to_have_value("PUSH")
        page.go_back()
        expect(calls).to_have_text(["ls", "git push"])

        tab.open("")
        broker.end(signal.SIGTERM)
        tab.shows("The broker is not answering", "hookwire serve")
        tab.open("decisions")
        tab.shows("git push", "no broker is running")
        tab.assert_sound()
    tab.shows("is not answering; start it again")


def test_a_list_keeps_what_was_typed_and_the_readers_place(browser, broker):
    for number in range(60):
        args = {"command": f"push {number}"}
        broker.emit("pre_tool_call", "work", tool_name="terminal", args=args)
    with served_ui(broker.env) as link:
        tab = Tab(browser, link)
        page, calls = tab.page, tab.page.locator("a.main")
        tab.open("decisions?period=days&from=2020-01-01&to=2020-01-02")
        tab.shows("No decision matches")
        page.get_by_label("To", exact=True).fill("2999-01-01")
        page.get_by_label("Search", exact=True).fill("push")
        page.get_by_role("link", name="Blocked").click(delay=100)
        expect(calls).to_have_count(50)
        filtered = page.url
        assert "text=push" in filtered and "verdict=block" in filtered

        page.get_by_role("button", name="Show older").click()
        calls.nth(58).click()
        expect(page.locator("a.back")).to_have_js_property("href", filtered)
        page.go_back()
        expect(calls.nth(58)).to_be_focused()
        expect(calls.nth(58)).to_be_in_viewport()

        broker.end(signal.SIGTERM)
        page.reload()
        expect(page.get_by_label("Profile").locator("option")).to_contain_text(["work"])


def test_a_refused_profile_and_one_with_only_shadow_rules_are_told_apart(browser):
    key = "ghp_" + "aB3dE5fG7hJ9" * 3
    rule = {
        "name": "leak",
        "mode": "shadow",
        "when": f"args.command.contains('{key}')",
        "block": "No.",
    }
    plugins = {"rules": {"builtin": "policy", "config": {"rules": [rule]}}}
    with (
        Broker(plugins, {"work": ["rules"]}, history={}) as broker,
        served_ui(broker.env) as link,
    ):
        broker.run("emit", "on_session_start", "--profile", "stranger")
        Tab(browser, link).shows(
            "Its policy enforces no rule.", "not listed in hookwire.yaml, so its calls"
        )
        secret = f"Bearer {link.split('secret=')[1]}"
        rules = ask(link, "/api/rules?profile=work", Authorization=secret)[1]
        assert "contains('[REDACTED]')" in rules


ROUTES = [
    "profiles",
    "overview",
    "decisions",
    "decision",
    "sessions",
    "session",
    "usage",
    "rules",
]


def ask(link, path, method="GET", body=None, **headers):
    connection = http.client.HTTPConnection(urllib.parse.urlsplit(link).netloc)
    with contextlib.closing(connection):
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


def test_a_request_needs_the_secret_and_must_come_from_the_page_itself(broker):
    play_session(broker, "work", "confidential")
    with served_ui(broker.env) as link:
        assert link.startswith("http://127.0.0.1:")
        secret = link.split("secret=")[1]
        right = {"Authorization": f"Bearer {secret}"}
        status, text, headers = ask(link, "/api/decisions", **right)
        assert status == 200 and "confidential" in text
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"]

        requests = [("GET", f"/api/{route}") for route in ROUTES]
        requests += [("POST", "/api/try-call"), ("POST", "/api/try-rule"), ("GET", "/")]
        for method, path in requests:
            for wanted, headers in [
                (401, {}),
                (401, {"Authorization": f"Bearer {secret[:-1]}"}),
                (403, {**right, "Host": "localhost.example"}),
                (403, {**right, "Origin": "http://127.0.0.1:1"}),
                (403, {**right, "Origin": "null"}),
            ]:
                status, text, _ = ask(link, path, method, **headers)
                assert status == wanted and "confidential" not in text, (path, headers)
        assert ask(link, "/assets/../api/decisions")[0] == 404


def test_a_token_of_one_profile_sees_only_that_profile(browser, broker):
    play_session(broker, "private", "confidential")
    play_session(broker, "work", "public")
    with served_ui(broker.env) as link:
        tab = Tab(browser, link)
        tab.open("decisions?profile=private")
        theirs = tab.page.locator("a.main").first.get_attribute("href")

    env = {
        **broker.env,
        "HOOKWIRE_ADMIN_ADDRESS": broker.status()["listeners"]["admin"],
        "HOOKWIRE_ADMIN_TOKEN": TOKEN,
    }
    with served_ui(env) as link:
        tab = Tab(browser, link)
        tab.shows("1 of 1 profile is")
        for address in [
            "decisions",
            "sessions",
            "usage?by=sender",
            "try?rule=when: true%0Aask: x",
            "",
        ]:
            tab.open(address)
            tab.shows("public" if address else "work")
            assert "confidential" not in tab.page.content()
            assert "private" not in tab.page.content()
        for address in [
            theirs.removeprefix("#/"),
            "decisions?profile=private",
            "sessions/one?id=confidential",
            "usage?profile=private",
        ]:
            tab.open(address)
            tab.shows("This page cannot be shown")
        tab.open("try?profile=private")
        tab.shows("This token does not name the profile")
        body = '{"profile": "private", "command": "push", "cwd": ""}'
        headers = {"Content-Type": "application/json"}
        path = f"/api/try-call?{link.split('?')[1]}"
        assert "does not name" in ask(link, path, "POST", body, **headers)[1]

        # The file is in this very home, and must not answer in the place of the broker.
        broker.end(signal.SIGTERM)
        tab.open("decisions")
        tab.shows("This page cannot be shown")


def test_the_demo_fills_every_page(browser):
    with served_ui(os.environ, ["demo", "--ui"]) as link:
        tab = Tab(browser, link, viewport={"width": 1120, "height": 760})

        def shoot(name, *texts):
            tab.shows(*texts)
            tab.assert_sound()
            tab.page.mouse.move(0, 0)
            tab.page.screenshot(path=TOOLS / "ui" / f"{name}.png")

        shoot("overview", "Every profile is guarded")
        tab.open("decisions?verdict=block")
        shoot("decisions", "git-force-push")
        tab.page.get_by_text("git push --force origin").first.click()
        shoot("decision", "No forced pushes")
        tab.open("sessions")
        shoot("sessions", "Squash the last three commits")
        tab.page.get_by_text("Squash the last three commits").first.click()
        shoot("session", "git reset --soft")
        tab.open("try?profile=work&edit=git-clean")
        shoot("try", "The whole period has been tried")
        tab.open("usage?by=model")
        shoot("usage", "claude-sonnet-4-5")
        tab.page.locator(".plot").first.press("ArrowLeft")
        expect(tab.page.locator(".readout").first).not_to_contain_text("Whole period")
