package main

// These tests are built together with the examples of docs/go.md.

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"hookwire.invalid/hookwire"
	"hookwire.invalid/hookwire/hookwiretest"
)

func TestTheTransformAddsOnlyATimeout(t *testing.T) {
	plugin := hookwire.New()
	hookwire.Decide(plugin, addTimeout)
	reply, err := hookwiretest.New(plugin).Decide(t.Context(), "pre_tool_call", `{"args": {"z": 1.0}}`)
	if err != nil || reply.Value.String() != `{"z":1.0,"timeout":30}` {
		t.Errorf("got %+v, %v", reply, err)
	}
}

func TestTheObserverAsksForARetry(t *testing.T) {
	away := store(func(_ context.Context, profile string, tokens int64) error {
		return fmt.Errorf("%s %d", profile, tokens)
	})
	plugin := hookwire.New()
	hookwire.Observe(plugin, away.countTokens)
	err := hookwiretest.New(plugin).Observe(t.Context(), "post_api_request", `{"usage": {"total_tokens": 7}}`)
	if retry, ok := errors.AsType[*hookwire.RetryError](err); !ok || retry.Error() != "default 7" {
		t.Errorf("got %v", err)
	}
}
