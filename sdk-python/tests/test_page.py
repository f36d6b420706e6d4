"""The broker's page, in a real browser. The screenshot is left in .tools/page.png."""

from rig import TOOLS
from rig.broker import Broker, scripted
from rig.browser import chromium

HOSTILE = "<img src=x onerror=alert(1)>"


def test_the_page_shows_the_grid_and_decisions_as_text_and_loads_nothing_else():
    plugins = {
        "rules": scripted({"pre_tool_call": "veto"}, block="s3cr3t", ask="deploy"),
        "stricter": {
            **scripted({"pre_tool_call": "veto"}, block="push"),
            "mode": "shadow",
        },
        "scanner": {
            "address": "unix:absent.sock",
            "hooks": {"pre_tool_call": {"role": "veto", "deadline": "50ms"}},
        },
    }
    profiles = {
        "work": ["audit", "rules", "stricter"],
        "home": ["audit", "rules"],
        "research": ["audit", "scanner"],
    }
    with (
        Broker(plugins, profiles, listen={"http": "127.0.0.1:0"}) as broker,
        chromium() as browser,
    ):
        calls = [
            ("work", "terminal", "push"),
            ("home", "terminal", "deploy"),
            ("research", "web", ""),
        ]
        for profile, tool, command in [*calls, ("work", HOSTILE, "s3cr3t")]:
            payload = f'{{"tool_name": "{tool}", "args": {{"command": "{command}"}}}}'
            broker.run(
                "emit",
                "pre_tool_call",
                "--profile",
                profile,
                "--explain",
                "--payload",
                payload,
            )

        page = browser.new_page(viewport={"width": 960, "height": 600})
        requests = []
        url = f"http://{broker.status()['listeners']['http']}/"
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        page.screenshot(path=TOOLS / "page.png", full_page=True)

        def rows(table):
            return [
                row.locator("th, td").all_inner_texts()
                for row in page.locator(f"#{table} tr").all()
            ]

        assert [[cell.split("\n")[0] for cell in row] for row in rows("grid")] == [
            ["Profile", "audit", "rules", "scanner", "stricter"],
            ["work", "ready", "ready", "", "ready (shadow)"],
            ["home", "ready", "ready", "", ""],
            ["research", "ready", "", "down", ""],
        ]
        assert [(row[1], row[3], row[4]) for row in rows("decisions")[1:]] == [
            ("work", HOSTILE, "block"),
            ("research", "web", "block"),
            ("home", "terminal", "ask"),
            ("work", "terminal", "would block"),
        ]
        assert set(requests) == {url}
        assert "s3cr3t" not in page.content()
