package main

import (
	"testing"

	"hookwire.invalid/hookwire"
	"hookwire.invalid/hookwire/hookwiretest"
)

func callTerminal(t *testing.T, args any) (hookwiretest.Reply, error) {
	payload := map[string]any{"tool_name": "terminal", "args": args}
	return hookwiretest.New(newPlugin()).Decide(t.Context(), "pre_tool_call", payload)
}

func TestAForcedPushIsBlocked(t *testing.T) {
	reply, err := callTerminal(t, map[string]any{"command": "git push --force"})
	if err != nil || reply.Verdict != hookwire.VerdictBlock || reply.Message != "No forced pushes." {
		t.Errorf("got %+v, %v; want a block", reply, err)
	}
}

func TestOtherCommandsAreAllowed(t *testing.T) {
	for _, command := range []string{"git push", "npm install --force"} {
		reply, err := callTerminal(t, map[string]any{"command": command})
		if err != nil || reply.Verdict != hookwire.VerdictAllow {
			t.Errorf("%s: got %+v, %v; want it allowed", command, reply, err)
		}
	}
}

func TestAnUnreadableCommandIsNotAllowed(t *testing.T) {
	for _, args := range []any{nil, "text", map[string]any{}, map[string]any{"command": []string{"ls"}}} {
		if reply, err := callTerminal(t, args); err == nil {
			t.Errorf("%v: got %+v; want an error", args, reply)
		}
	}
}
