// Command my-plugin is a hookwire plugin that blocks forced pushes.
package main

import (
	"context"
	"errors"
	"log"
	"slices"
	"strings"

	"hookwire.invalid/hookwire"
)

func main() {
	if err := newPlugin().Run(); err != nil {
		log.Fatal(err)
	}
}

func newPlugin() *hookwire.Plugin {
	plugin := hookwire.New()
	hookwire.Decide(plugin, blockForcedPushes)
	return plugin
}

// blockForcedPushes judges each tool call. An error means that it cannot tell, and the broker then
// blocks the call.
func blockForcedPushes(_ context.Context, event *hookwire.PreToolCall) (hookwire.Answer, error) {
	if event.Tool != "terminal" {
		return hookwire.Allow(), nil
	}
	if !event.Args.Has("command") {
		return hookwire.Answer{}, errors.New("the call has no `command`")
	}
	command, err := event.Args.Text("command")
	if err != nil {
		return hookwire.Answer{}, err
	}

	words := strings.Fields(command)
	if slices.Contains(words, "push") && (slices.Contains(words, "--force") || slices.Contains(words, "-f")) {
		return hookwire.Block("No forced pushes."), nil
	}
	return hookwire.Allow(), nil
}
