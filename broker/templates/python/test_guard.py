import unittest

from guard import objection


class GuardTest(unittest.TestCase):
    def test_only_a_forced_push_is_blocked(self) -> None:
        forced_push = objection("terminal", {"command": "git push --force"})
        self.assertEqual(forced_push, "No forced pushes.")
        self.assertIsNone(objection("terminal", {"command": "git push"}))

    def test_an_unreadable_command_is_not_allowed(self) -> None:
        with self.assertRaises(TypeError):
            objection("terminal", {"command": 7})
