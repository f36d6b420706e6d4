"""A profile's own secrets are masked by their values, in that profile alone."""

import os
from pathlib import Path

import pytest

from rig import until
from rig.broker import Broker
from rig.tracing import write_env

RANDOM = "q8Zr3kV0pLw7Xc2NbT5m"
TEXT = f"plum-orchard, two odd words, {RANDOM}, claude-sonnet-4-5-20250929, quince-tart"
FOR_ALPHA = (
    "[REDACTED], [REDACTED], [REDACTED], claude-sonnet-4-5-20250929, quince-tart"
)
FOR_BETA = TEXT.replace("quince-tart", "[REDACTED]")


def masked(broker, profile):
    """Returns what the model would read of `TEXT`, and what the audit log gets."""
    count = len(broker.lines(profile)) + 2
    decision = broker.emit("transform_terminal_output", profile, output=TEXT)
    broker.emit("post_llm_call", profile, assistant_response=TEXT)
    logged = broker.events(profile, count=count)[-1]["payload"]["assistant_response"]
    return {decision["value"] or TEXT, logged}


def guarded(shared=False):
    plugins = {
        "redact": {"builtin": "redact", "shared": shared},
        "audit": {"builtin": "jsonl", "capture": "redacted"},
    }
    return Broker(plugins, {"alpha": [], "*": ["redact", "audit"]})


@pytest.mark.parametrize("shared", [False, True])
def test_each_profile_has_its_own_values_masked_and_no_others(shared):
    broker = guarded(shared)
    write_env(
        broker,
        "alpha",
        SHOP_API_KEY="plum-orchard",
        SUDO_PASSWORD="'two odd words'",
        LICENCE=RANDOM,
        MODEL="claude-sonnet-4-5-20250929",
    )
    # The configuration does not list this profile.
    write_env(broker, "beta", SHOP_API_KEY="quince-tart")
    with broker:
        assert masked(broker, "alpha") == {FOR_ALPHA}
        assert masked(broker, "beta") == {FOR_BETA}
        process = Path(f"/proc/{broker.plugin('beta', 'redact')['pid']}")
        assert b"plum-orchard" not in (process / "environ").read_bytes()

        write_env(broker, "alpha", SHOP_API_KEY="quince-tart")
        until(lambda: masked(broker, "alpha") == {FOR_BETA}, "the new secret is masked")
        assert "plum-orchard" not in broker.log() + broker.run("status", "--json")


def test_a_file_that_cannot_be_read_is_named_and_its_secrets_stay_masked():
    def warn(words):
        plugins = (broker.plugin("alpha", name) for name in ("redact", "audit"))
        is_masked = masked(broker, "alpha") == {FOR_BETA}
        assert is_masked
        return all(words in str(plugin["warnings"]) for plugin in plugins)

    broker = guarded()
    write_env(broker, "alpha", SHOP_API_KEY="quince-tart")
    file = broker.home / "hermes/profiles/alpha/.env"
    other = file.with_name("other")
    with broker:
        assert masked(broker, "alpha") == {FOR_BETA}
        other.write_text("SHOP_API_KEY=x", encoding="utf-16")
        other.replace(file)
        until(lambda: warn("save it as UTF-8"))
        os.mkfifo(other)
        other.replace(file)
        until(lambda: warn("not a regular file"))
