package main

import (
	"fmt"
	"strings"
	"testing"

	"hookwire.invalid/hookwire/hookwiretest"
)

const config = `{"rules": [
	{"when": {"model": "chosen"}, "use": "chosen"},
	{"when": {"images": true}, "use": "vision"},
	{"when": {"min_bytes": 1000}, "use": "long"},
	{"when": {"subagent": true, "provider": "local", "max_bytes": 100}, "use": "small"}
]}`

func newHarness(config string) *hookwiretest.Harness {
	harness := hookwiretest.New(newPlugin())
	harness.Config = config
	return harness
}

// rewrite returns the request that replaces the payload's, or "null" if there is none.
func rewrite(t *testing.T, harness *hookwiretest.Harness, payload string) string {
	t.Helper()
	reply, err := harness.Decide(t.Context(), "llm_request", payload)
	if err != nil {
		t.Fatal(err)
	}
	return reply.Value.String()
}

func TestTheFirstMatchingRulePicksTheModel(t *testing.T) {
	const subagent = `"parent_session_id": "parent", "provider": "local",`
	textOf := func(bytes int) string { return fmt.Sprintf(`"input":%q`, strings.Repeat("x", bytes)) }
	for name, c := range map[string]struct{ fields, content, want string }{
		"a plain request":      {"", textOf(10), ""},
		"a long one":           {"", textOf(1000), "long"},
		"a subagent's":         {subagent, textOf(10), "small"},
		"its longer one":       {subagent, textOf(100), ""},
		"another provider's":   {`"parent_session_id": "parent",`, textOf(10), ""},
		"a chat's image":       {subagent, `"messages":[{"content":[{"type":"image_url"}]}]`, "vision"},
		"a response's image":   {"", `"input":[{"output":[{"type":"input_image"}]}]`, "vision"},
		"a tool's image":       {"", `"messages":[{"content":[{"type":"tool_result","content":[{"type":"image"}]}]}]`, "vision"},
		"an argument of tools": {"", `"messages":[{"content":[{"type":"tool_use","input":{"type":"image"}}]}]`, ""},
		"a part of odd type":   {"", `"messages":[{"content":[{"type":{}}]}]`, ""},
	} {
		want := "null"
		if c.want != "" {
			want = fmt.Sprintf(`{"model":%q,%s}`, c.want, c.content)
		}
		payload := fmt.Sprintf(`{%s "request": {"model":"usual",%s}}`, c.fields, c.content)
		if got := rewrite(t, newHarness(config), payload); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestARuleCanKeepAModel(t *testing.T) {
	payload := `{"request": {"model": "chosen", "messages": [{"content": [{"type": "image"}]}]}}`
	if got := rewrite(t, newHarness(config), payload); got != "null" {
		t.Errorf("got %s, want no rewrite", got)
	}
}

func TestNothingButTheModelChanges(t *testing.T) {
	const request = `{"seed":9007199254740993,"model":"%s","Model":"x","top_p":1.0,"stop":["<\/s>","\ud800"]}`
	got := rewrite(t, newHarness(`{"rules": [{"use": "new"}]}`), `{"request": `+fmt.Sprintf(request, "old")+`}`)
	if want := fmt.Sprintf(request, "new"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestARequestThatCannotBeRoutedGoesOnWithAWarning(t *testing.T) {
	for _, payload := range []string{
		`{"request": {"modelId": "old"}}`,
		`{"request": {"model": "old"}, "host_event": "BeforeModel"}`,
	} {
		harness := newHarness(`{"rules": [{"use": "new"}]}`)
		if got := rewrite(t, harness, payload); got != "null" || harness.Warning() == "" {
			t.Errorf("%s: got %s and the warning %q", payload, got, harness.Warning())
		}
	}
}

func TestAMistakeInTheRulesIsReportedAtOnce(t *testing.T) {
	harness := hookwiretest.New(newPlugin())
	for rule, want := range map[string]string{
		`{}`: "rule 1 names no model; give it a `use`",
		`{"use": "a", "when": {"min_bytes": 2, "max_bytes": 1}}`: "rule 1 can never match; make `max_bytes` at least `min_bytes`",
		`{"use": 7}`:   "in its `config`, `rules.0.use` is a number that does not fit the type string",
		`{"use": "a"}`: "",
	} {
		harness.Config = `{"rules": [` + rule + `]}`
		if err := harness.Welcome(); err != nil || harness.Problem() != want {
			t.Errorf("%s: got %q, %v; want %q", rule, harness.Problem(), err, want)
		}
	}
}
