package hookwiretest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"hookwire.invalid/hookwire"
	"hookwire.invalid/hookwire/hookwiretest"
)

// check compares the printed values with want.
func check(t *testing.T, want string, values ...any) {
	t.Helper()
	if got := strings.TrimSuffix(fmt.Sprintln(values...), "\n"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func answering(answer hookwire.Answer) *hookwiretest.Harness {
	plugin := hookwire.New()
	plugin.Decide("*", func(context.Context, *hookwire.Event) (hookwire.Answer, error) { return answer, nil })
	return hookwiretest.New(plugin)
}

func TestTheHarnessRefusesWhatTheBrokerWould(t *testing.T) {
	raw := func(text string) hookwire.Answer { return hookwire.Replace(json.RawMessage(text)) }
	deep := func(depth int) string {
		return `{"a":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
	}
	for _, c := range []struct {
		hook, payload string
		answer        hookwire.Answer
		want          string
	}{
		{"pre_tool_call", "{}", hookwire.Ask("?").WithValue(hookwire.Object{}), "<nil>"},
		{"pre_tool_call", "{}", raw(deep(100)), "<nil>"},
		{"pre_tool_call", "{}", hookwire.AddContext(""), "<nil>"},
		{"transform_tool_result", `{"result": []}`, raw("[1]"), "<nil>"},
		{"transform_tool_result", `{"result": null}`, hookwire.Replace(""), "<nil>"},
		{"pre_verify", "{}", hookwire.Ask("?"), "it may not ask here"},
		{"pre_llm_call", "{}", hookwire.Block("No."), "it may not block here"},
		{"pre_tool_call", "{}", hookwire.AddContext("Hi"), "it may not add context here"},
		{"pre_verify", "{}", hookwire.Replace("Hi"), "it may not change the value here"},
		{"pre_tool_call", "{}", hookwire.Replace("Hi"), "its value is a string, not an object"},
		{"pre_tool_call", "{}", hookwire.Replace(nil), "its value is null, not an object"},
		{"transform_tool_result", `{"result": []}`, hookwire.Replace(""), "its value is a string, not a list"},
		{"pre_tool_call", "{}", raw(`{"a": [{"b": 1, "\u0062": 2}]}`), "its value has the same key twice"},
		{"pre_tool_call", "{}", raw(deep(101)), "its value nests more than 100 levels deep"},
		{"transform_llm_output", "{}", raw("\"\xff\""), "its value is not JSON"},
		{"pre_tool_cal", "{}", hookwire.Allow(), "there is no hook `pre_tool_cal`; take a name from the catalogue"},
		{"pre_tool_call", `{"args": {"a": 1, "a": 2}}`, hookwire.Allow(), "the payload has the same key twice"},
		{"pre_tool_call", "[]", hookwire.Allow(), "the payload is not a JSON object with distinct keys"},
	} {
		_, err := answering(c.answer).Decide(t.Context(), c.hook, c.payload)
		check(t, c.want, err)
	}
}

func TestAReplyHasEveryPartOfItsAnswerAndCopiesOfAnAnswerStayApart(t *testing.T) {
	base := hookwire.Block("No.").WithRule("r").WithValue(map[string]int{"a": 1}).WithFact("f", 1)
	answer := base.WithShadowRule("s", hookwire.VerdictAsk)
	base.WithFact("g", 2).WithShadowRule("t", "")
	reply, err := answering(answer).Decide(t.Context(), "pre_tool_call", nil)
	check(t, `{block No. {"a":1}  r [{s ask}] map[f:1]} <nil>`, reply, err)
}

func TestAHandlerGetsTheEnvelopeThePowersAndTheSettings(t *testing.T) {
	plugin := hookwire.New()
	plugin.OnProfile(func(profile *hookwire.Profile) { profile.ReportWarning("of " + profile.Name()) })
	plugin.OnProfileRemoved(func(profile *hookwire.Profile) { profile.ReportProblem("removed") })
	hookwire.Decide(plugin, func(_ context.Context, event *hookwire.PreToolCall) (hookwire.Answer, error) {
		var config map[string]int
		err := event.Settings().Config(&config)
		folder, _ := event.Settings().DataDir()
		return hookwire.Block(fmt.Sprintln(event.Profile, event.Tool, event.SessionID, event.Call, config, folder)), err
	})
	harness := hookwiretest.New(plugin)
	harness.Profile, harness.Config, harness.DataDir = "work", map[string]int{"a": 1}, "data"
	payload := `{"tool_name": "terminal", "session_id": "s"}`
	reply, err := harness.Decide(t.Context(), "pre_tool_call", payload, hookwiretest.DryRun(), hookwiretest.Explain())
	check(t, "work terminal s {true true true false args true true} map[a:1] data\n <nil>", reply.Message, err)

	harness.Config = `{"a": "secret"}`
	_, err = harness.Decide(t.Context(), "pre_tool_call", nil)
	check(t, "in its `config`, `*` is a string that does not fit the type int", err)
	harness.RemoveProfile("work")
	check(t, "of work removed false", harness.Warning(), harness.Problem(), harness.IsBusy())
}

func TestASyntheticCloseGoesToTheObserverOrElseTheTracker(t *testing.T) {
	plugin := hookwire.New()
	for _, hook := range []string{"on_session_end", "on_session_finalize"} {
		plugin.Decide(hook, func(_ context.Context, event *hookwire.Event) (hookwire.Answer, error) {
			return hookwire.Answer{}, errors.New("tracker " + event.CloseReason)
		})
	}
	for _, hook := range []string{"on_session_finalize", "*"} {
		plugin.Observe(hook, func(context.Context, *hookwire.Event) error { return errors.New("observer " + hook) })
	}
	harness, idle := hookwiretest.New(plugin), hookwiretest.Synthetic("idle")
	check(t, "tracker idle", harness.Observe(t.Context(), "on_session_end", nil, idle))
	check(t, "observer *", harness.Observe(t.Context(), "on_session_end", nil))
	check(t, "observer on_session_finalize", harness.Observe(t.Context(), "on_session_finalize", nil, idle))
}

func TestAHeldEventIsAnsweredAfterItsLastHoldAndARetryCountsMost(t *testing.T) {
	var holds []*hookwire.Hold
	plugin := hookwire.New()
	hookwire.Observe(plugin, func(_ context.Context, event *hookwire.PostToolCall) error {
		holds = []*hookwire.Hold{event.Hold(), event.Hold(), event.Hold()}
		return nil
	})
	plugin.OnDrain(func(context.Context) error {
		holds[2].Done(nil)
		return nil
	})
	harness := hookwiretest.New(plugin)
	answer := harness.ObserveHeld(t.Context(), "post_tool_call", nil)
	holds[0].Done(&hookwire.RetryError{After: time.Minute})
	holds[1].Done(errors.New("broken"))
	check(t, "0 <nil>", len(answer), harness.Drain(t.Context()))
	retry, ok := errors.AsType[*hookwire.RetryError](<-answer)
	check(t, "true 1m0s", ok, retry.After)
}

func TestAGapReachesItsHandler(t *testing.T) {
	plugin := hookwire.New()
	plugin.OnGap(func(_ context.Context, gap *hookwire.Gap) error {
		return fmt.Errorf("%s %s %d", gap.Settings().Name(), gap.Reason, *gap.Count)
	})
	check(t, "default queue_full 3", hookwiretest.New(plugin).Gap(t.Context(), "queue_full", new(uint64(3))))
}

func TestInvocationsRunAndCallBack(t *testing.T) {
	plugin := hookwire.New()
	plugin.Tool("it", "", "{}", func(ctx context.Context, tool *hookwire.ToolInvocation) (string, error) {
		return tool.Host().DispatchTool(ctx, "todo", tool.Args)
	})
	plugin.Command("it", "", func(ctx context.Context, command *hookwire.CommandInvocation) (string, error) {
		messages := []hookwire.Message{{Role: "user", Content: command.Text}}
		result, err := command.Host().LLM(ctx, messages, map[string]any{"max_tokens": 9})
		return result.Value("text").String(), err
	})
	plugin.Subcommand("it", "", func(ctx context.Context, command *hookwire.SubcommandInvocation) (string, error) {
		isTaken, err := command.Host().InjectMessage(ctx, command.Argv[1])
		return fmt.Sprint(isTaken), errors.Join(err, command.Host().Score(ctx, "s", 0.5, ""))
	})

	harness := hookwiretest.New(plugin)
	_, err := harness.InvokeTool(t.Context(), "it", nil)
	check(t, "the harness has no host; set its field Host", err)
	_, err = harness.InvokeTool(t.Context(), "other", nil)
	check(t, "it does not provide `other`", err)

	var callbacks []string
	harness.Host = func(kind string, arguments hookwire.Object) (any, error) {
		text, err := arguments.MarshalJSON()
		callbacks = append(callbacks, kind+string(text))
		return map[string]any{"dispatch_tool": []int{1}, "llm": map[string]int{"text": 2}, "inject_message": true}[kind], err
	}
	result, err := harness.InvokeTool(t.Context(), "it", `{"n": 1.0}`)
	check(t, "[1] <nil>", result, err)
	result, err = harness.InvokeCommand(t.Context(), "it", "Hi")
	check(t, "2 <nil>", result, err)
	result, err = harness.InvokeSubcommand(t.Context(), "it", "a", "b")
	check(t, "true <nil>", result, err)
	check(t, `[dispatch_tool{"args":{"n":1.0},"name":"todo"} llm{"max_tokens":9,"messages":[{"role":"user","content":"Hi"}]} `+
		`inject_message{"role":"user","content":"b"} score{"name":"s","value":0.5}]`, callbacks)
}
