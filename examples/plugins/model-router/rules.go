package main

import (
	"fmt"

	"hookwire.invalid/hookwire"
)

type rule struct {
	When conditions `json:"when"`
	Use  string     `json:"use"`
}

// conditions must all hold. One that is nil holds for every request.
type conditions struct {
	Images   *bool   `json:"images"`
	Subagent *bool   `json:"subagent"`
	MinBytes int     `json:"min_bytes"`
	MaxBytes *int    `json:"max_bytes"`
	Model    *string `json:"model"`
	Provider *string `json:"provider"`
}

func readRules(profile *hookwire.Profile) ([]rule, error) {
	var config struct {
		Rules []rule `json:"rules"`
	}
	if err := profile.Config(&config); err != nil {
		return nil, err
	}
	for i, rule := range config.Rules {
		if rule.Use == "" {
			return nil, fmt.Errorf("rule %d names no model; give it a `use`", i+1)
		}
		if rule.When.MaxBytes != nil && *rule.When.MaxBytes < rule.When.MinBytes {
			return nil, fmt.Errorf("rule %d can never match; make `max_bytes` at least `min_bytes`", i+1)
		}
	}
	return config.Rules, nil
}

// pickModel returns the model of the first rule that matches, or else the request's own.
func pickModel(rules []rule, request request) string {
	for _, rule := range rules {
		if rule.When.holdFor(request) {
			return rule.Use
		}
	}
	return request.model
}

func (c conditions) holdFor(request request) bool {
	return matches(c.Images, request.hasImages) &&
		matches(c.Subagent, request.isOfSubagent) &&
		matches(c.Model, request.model) &&
		matches(c.Provider, request.provider) &&
		request.bytes >= c.MinBytes &&
		(c.MaxBytes == nil || request.bytes <= *c.MaxBytes)
}

func matches[T comparable](wanted *T, actual T) bool {
	return wanted == nil || *wanted == actual
}
