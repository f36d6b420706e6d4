package hookwiretest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"hookwire.invalid/hookwire"
	"hookwire.invalid/hookwire/internal/catalogue"
	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/jsontext"
)

var (
	verdicts = map[pb.Verdict]hookwire.Verdict{
		pb.Verdict_VERDICT_ALLOW: hookwire.VerdictAllow,
		pb.Verdict_VERDICT_ASK:   hookwire.VerdictAsk,
		pb.Verdict_VERDICT_BLOCK: hookwire.VerdictBlock,
	}
	verdictOfOutcome = map[pb.Outcome]hookwire.Verdict{
		pb.Outcome_OUTCOME_ALLOW: hookwire.VerdictAllow,
		pb.Outcome_OUTCOME_ASK:   hookwire.VerdictAsk,
		pb.Outcome_OUTCOME_BLOCK: hookwire.VerdictBlock,
	}
)

// Reply is an answer that the broker would accept.
type Reply struct {
	Verdict hookwire.Verdict
	Message string
	// Value is null unless the answer replaces the hook's value.
	Value hookwire.Value
	// Context has the added pieces of context, with a blank line between them.
	Context     string
	Rule        string
	ShadowRules []hookwire.ShadowRule
	// Facts has the JSON text of each fact.
	Facts map[string]string
}

// Decide makes a call with every power that the hook has. An error is what the broker would count
// as a failure. The handler's context has the deadline of ctx.
func (h *Harness) Decide(ctx context.Context, hook string, payload any, options ...Option) (Reply, error) {
	event, call, err := h.hookEvent(hook, payload, options)
	if err != nil {
		return Reply{}, err
	}
	reply, err := h.call(ctx, event, call)
	if err != nil {
		return Reply{}, err
	}
	if err := checkPowers(reply, call); err != nil {
		return Reply{}, err
	}

	accepted := Reply{
		Verdict: verdictOfOutcome[reply.Outcome],
		Message: reply.Message,
		Context: reply.GetContext(),
		Rule:    reply.Rule,
		Facts:   reply.Facts,
	}
	for _, rule := range reply.ShadowRules {
		verdict := verdicts[rule.Verdict]
		accepted.ShadowRules = append(accepted.ShadowRules, hookwire.ShadowRule{Rule: rule.Rule, Verdict: verdict})
	}
	if reply.Value == nil {
		return accepted, nil
	}
	if err := checkReplacement(reply.Value, event.Payload[call.Field], catalogue.Hooks[hook]); err != nil {
		return Reply{}, err
	}
	err = accepted.Value.UnmarshalJSON(reply.Value)
	return accepted, err
}

// InvokeTool runs one of the plugin's tools, and returns what the model would read.
func (h *Harness) InvokeTool(ctx context.Context, name string, args any) (string, error) {
	text, err := objectText(args)
	if err != nil {
		return "", fmt.Errorf("the object of arguments %w", err)
	}
	return invoke[string](ctx, h, pb.InvocationKind_INVOCATION_KIND_TOOL, name, `{"args":`+string(text)+`}`)
}

// InvokeCommand runs one of the plugin's slash commands, and returns what the human would read.
func (h *Harness) InvokeCommand(ctx context.Context, name, text string) (string, error) {
	return invoke[string](ctx, h, pb.InvocationKind_INVOCATION_KIND_COMMAND, name, map[string]any{"text": text})
}

// InvokeSubcommand runs one of the plugin's subcommands, and returns what the host would print.
func (h *Harness) InvokeSubcommand(ctx context.Context, name string, argv ...string) (string, error) {
	payload := map[string]any{"argv": argv}
	result, err := invoke[hookwire.Object](ctx, h, pb.InvocationKind_INVOCATION_KIND_SUBCOMMAND, name, payload)
	if err != nil {
		return "", err
	}
	return result.Text("stdout")
}

func invoke[T any](ctx context.Context, h *Harness, kind pb.InvocationKind, name string, payload any) (T, error) {
	var result T
	event, err := h.event("", payload)
	if err != nil {
		return result, err
	}
	reply, err := h.call(ctx, event, &pb.Call{Invocation: &pb.Invocation{Kind: kind, Name: name}})
	if err != nil {
		return result, err
	}
	err = json.Unmarshal(reply.Value, &result)
	return result, err
}

func (h *Harness) call(ctx context.Context, event *pb.Event, call *pb.Call) (*pb.Reply, error) {
	switch reply := h.plugin.Call(ctx, event, call); {
	case reply == nil:
		return nil, ctx.Err()
	case reply.Outcome == pb.Outcome_OUTCOME_ERROR:
		return nil, errors.New(reply.Message)
	default:
		return reply, nil
	}
}

func checkPowers(reply *pb.Reply, call *pb.Call) error {
	switch {
	case reply.Outcome == pb.Outcome_OUTCOME_ASK && !call.MayAsk:
		return errors.New("it may not ask here")
	case reply.Outcome == pb.Outcome_OUTCOME_BLOCK && !call.MayBlock:
		return errors.New("it may not block here")
	case reply.GetContext() != "" && !call.MayAddContext:
		return errors.New("it may not add context here")
	case reply.Value != nil && !call.MayTransform:
		return errors.New("it may not change the value here")
	default:
		return nil
	}
}

// checkReplacement checks that value can be read in only one way, and has the type of current.
func checkReplacement(value, current []byte, hook catalogue.Hook) error {
	if err := jsontext.CheckStrictly(value); err != nil {
		return fmt.Errorf("its value %w", err)
	}
	wanted := jsontext.KindOf(current)
	if wanted == jsontext.Null {
		wanted = hook.Replaces
	}
	if actual := jsontext.KindOf(value); actual != wanted {
		return fmt.Errorf("its value is %s, not %s", actual, wanted)
	}
	return nil
}
