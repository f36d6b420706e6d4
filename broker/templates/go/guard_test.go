package main

import "testing"

func TestOnlyAForcedPushIsBlocked(t *testing.T) {
	for command, want := range map[string]string{"git push --force": "No forced pushes.", "git push": ""} {
		if got, err := objection("terminal", map[string]any{"command": command}); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", command, got, err, want)
		}
	}
}

func TestAnUnreadableCommandIsNotAllowed(t *testing.T) {
	if _, err := objection("terminal", map[string]any{"command": 7}); err == nil {
		t.Error("got no error")
	}
}
