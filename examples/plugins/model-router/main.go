// Command model-router is a hookwire plugin that picks the model for each request.
package main

import (
	"context"
	"log"

	"hookwire.invalid/hookwire"
)

func main() {
	if err := newPlugin().Run(); err != nil {
		log.Fatal(err)
	}
}

func newPlugin() *hookwire.Plugin {
	plugin := hookwire.New()
	plugin.OnProfile(checkSettings)
	hookwire.Decide(plugin, route)
	return plugin
}

// checkSettings shows a mistake in `hookwire status` before the first request.
func checkSettings(profile *hookwire.Profile) {
	problem := ""
	if _, err := readRules(profile); err != nil {
		problem = err.Error()
	}
	profile.ReportProblem(problem)
}

func route(_ context.Context, event *hookwire.LlmRequest) (hookwire.Answer, error) {
	// Only a coding agent names its own event. Such a host cannot apply a rewrite, and would block
	// the request.
	if event.HostEvent != "" {
		event.Settings().ReportWarning("a coding agent's requests cannot be routed; list the plugin only for Hermes")
		return hookwire.Allow(), nil
	}
	if !event.Request.Has("model") {
		event.Settings().ReportWarning("a request without a `model` cannot be routed; use another provider's API")
		return hookwire.Allow(), nil
	}
	event.Settings().ReportWarning("")

	rules, err := readRules(event.Settings())
	if err != nil {
		return hookwire.Answer{}, err
	}
	request, err := describe(event)
	if err != nil {
		return hookwire.Answer{}, err
	}
	model := pickModel(rules, request)
	if model == request.model {
		return hookwire.Allow(), nil
	}
	err = event.Request.Set("model", model)
	return hookwire.Replace(event.Request), err
}
