package main

import (
	"slices"

	"hookwire.invalid/hookwire"
)

// request holds what a rule can ask about.
type request struct {
	model, provider         string
	bytes                   int
	hasImages, isOfSubagent bool
}

func describe(event *hookwire.LlmRequest) (request, error) {
	var body struct {
		Model string `json:"model"`
		// The Responses API has `input` where the others have `messages`.
		Messages any `json:"messages"`
		Input    any `json:"input"`
	}
	text := event.Payload.Value("request")
	if err := text.Decode(&body); err != nil {
		return request{}, err
	}
	return request{
		model:        body.Model,
		provider:     event.Provider,
		bytes:        len(text.JSON()),
		hasImages:    hasImages(body.Messages) || hasImages(body.Input),
		isOfSubagent: event.ParentSessionID != "",
	}, nil
}

// hasImages looks through messages and their parts. It stays out of the arguments of tool calls,
// where {"type": "image"} is no image.
func hasImages(content any) bool {
	switch content := content.(type) {
	case []any:
		return slices.ContainsFunc(content, hasImages)
	case map[string]any:
		switch content["type"] {
		case "image_url", "input_image", "image":
			return true
		}
		// A tool's result has its parts in one of these.
		return hasImages(content["content"]) || hasImages(content["output"])
	default:
		return false
	}
}
