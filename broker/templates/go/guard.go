// What the plugin decides. This is the file to change.

package main

import (
	"errors"
	"slices"
	"strings"
)

// objection says why a tool call must not run, or is empty if it may. An error means that it cannot tell.
func objection(tool string, args map[string]any) (string, error) {
	if tool != "terminal" {
		return "", nil
	}
	command, isText := args["command"].(string)
	if !isText {
		return "", errors.New("the command is not text")
	}
	words := strings.Fields(command)
	if slices.Contains(words, "push") && (slices.Contains(words, "--force") || slices.Contains(words, "-f")) {
		return "No forced pushes.", nil
	}
	return "", nil
}
