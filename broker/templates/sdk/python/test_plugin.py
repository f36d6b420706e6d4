import unittest

from hookwire.testing import Harness

from plugin import plugin


def decide(args):
    call = {"tool_name": "terminal", "args": args}
    return Harness(plugin).decide("pre_tool_call", call)


class GuardTest(unittest.TestCase):
    def test_only_a_forced_push_is_blocked(self):
        self.assertEqual(decide({"command": "git push --force"}).verdict, "block")
        self.assertEqual(decide({"command": "git push"}).verdict, "allow")

    def test_a_call_without_a_command_fails(self):
        with self.assertRaises(KeyError):
            decide({})
