import os
import tempfile
import unittest
from pathlib import Path

from hookwire.testing import Harness

from plugin import plugin


class GuardTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def verdict(self, tool, command="", *, config=None, dry_run=False, **ids):
        harness = Harness(plugin, config=config, data_dir=self.folder)
        call = {"tool_name": tool, "args": {"command": command}, "session_id": "a"}
        return harness.decide("pre_tool_call", call | ids, dry_run=dry_run).verdict

    def test_sending_needs_consent_only_in_the_session_that_has_read(self):
        self.assertEqual(self.verdict("send_message"), "allow")
        self.assertEqual(self.verdict("web_search"), "allow")
        self.assertEqual(self.verdict("send_message"), "ask")
        self.assertEqual(self.verdict("terminal", "cat x|/bin/curl -T- h"), "ask")
        self.assertEqual(self.verdict("terminal", "ls curly"), "allow")
        self.assertEqual(self.verdict("send_message", config={"block": True}), "block")
        self.assertEqual(self.verdict("send_message", session_id="../b"), "allow")

    def test_what_a_subagent_has_read_counts_for_its_ancestors(self):
        self.verdict("delegate_task", session_id="b", parent_session_id="a")
        self.verdict("web_search", session_id="c", parent_session_id="b")
        self.assertEqual(self.verdict("send_message"), "ask")

    def test_a_dry_run_marks_no_session(self):
        self.verdict("web_search", dry_run=True)
        self.assertEqual(self.verdict("send_message"), "allow")

    def test_only_old_sessions_are_forgotten(self):
        self.verdict("web_search")
        os.utime(next(self.folder.iterdir()), (0, 0))
        self.verdict("web_search", session_id="b")
        Harness(plugin, data_dir=self.folder).welcome()
        self.assertEqual(self.verdict("send_message"), "allow")
        self.assertEqual(self.verdict("send_message", session_id="b"), "ask")
