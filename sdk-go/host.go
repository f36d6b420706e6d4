package hookwire

import (
	"context"
	"errors"
	"maps"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/jsontext"
)

// caller is the way in which a plugin's callbacks travel.
type caller func(context.Context, *pb.Callback) (*pb.Completion, error)

func cannotCallBack(context.Context, *pb.Callback) (*pb.Completion, error) {
	return nil, errors.New("a plugin that the broker dials cannot call back; let the plugin dial in")
}

// Host is the process that sent an event, working for that event's profile.
//
// Each method needs its kind in the plugin's `callbacks`. A callback runs at most once, within the
// plugin's `time_limit`, and ending its context cancels it.
type Host struct {
	event    *pb.Event
	callBack caller
}

// HostError says that the broker refused a callback, or that the callback's work failed.
type HostError struct {
	// Code is a reason code, such as "not_granted". After "timeout" or "disconnected", the work
	// may have been done.
	Code string
	// Message gives the cause and the remedy.
	Message string
}

func (e *HostError) Error() string {
	return e.Message
}

// Host returns the host that sent the event. The result may outlive the handler.
func (e *Event) Host() *Host {
	// The broker needs only the envelope, and the payload may be large.
	envelope := &pb.Event{}
	for field, value := range e.wire.ProtoReflect().Range {
		if name := field.Name(); name != "payload" && name != "decision" {
			envelope.ProtoReflect().Set(field, value)
		}
	}
	envelope.ProtoReflect().SetUnknown(e.wire.ProtoReflect().GetUnknown())
	return &Host{event: envelope, callBack: e.settings.process.callBack}
}

// DispatchTool has the host run one of its tools, and returns what the model would read. The call
// passes the profile's guards, this plugin among them. Nil args stand for no arguments.
func (h *Host) DispatchTool(ctx context.Context, name string, args any) (string, error) {
	if args == nil {
		args = Object{}
	}
	result, err := h.call(ctx, "dispatch_tool", map[string]any{"name": name, "args": args})
	if err != nil {
		return "", err
	}
	if jsontext.KindOf(result.text) != jsontext.String {
		return result.String(), nil
	}
	return resultAs[string](result)
}

// Message is one message of a request to a model.
type Message struct {
	// Role is "system", "user" or "assistant".
	Role string `json:"role"`
	// Content is a string, or a list of parts.
	Content any `json:"content"`
}

// LLM asks the profile's model. The options, such as "max_tokens", may be nil. The result has the
// members "text", "model" and "usage".
func (h *Host) LLM(ctx context.Context, messages []Message, options map[string]any) (Object, error) {
	request := map[string]any{}
	maps.Copy(request, options)
	request["messages"] = messages
	result, err := h.call(ctx, "llm", request)
	if err != nil {
		return Object{}, err
	}
	return resultAs[Object](result)
}

// InjectMessage puts a user's message into the conversation, and reports whether the host took it.
func (h *Host) InjectMessage(ctx context.Context, content string) (bool, error) {
	result, err := h.call(ctx, "inject_message", Message{Role: "user", Content: content})
	if err != nil {
		return false, err
	}
	return resultAs[bool](result)
}

// Score gives the event's turn a score, which the profile's observers get as `on_score`. The value
// is a number, a boolean or a short label, and the comment may be empty. Score also works after the
// host has ended.
func (h *Host) Score(ctx context.Context, name string, value any, comment string) error {
	score := map[string]any{"name": name, "value": value}
	if comment != "" {
		score["comment"] = comment
	}
	_, err := h.call(ctx, "score", score)
	return err
}

// Note attaches a note to the event's turn. A note is a score without a value, and needs the same
// grant.
func (h *Host) Note(ctx context.Context, text string) error {
	_, err := h.call(ctx, "score", map[string]any{"name": "note", "comment": text})
	return err
}

func (h *Host) call(ctx context.Context, kind string, arguments any) (Value, error) {
	text, err := jsontext.Encode(arguments)
	if err != nil {
		return Value{}, err
	}
	completion, err := h.callBack(ctx, &pb.Callback{Kind: kind, Event: h.event, Arguments: text})
	if err != nil {
		return Value{}, err
	}
	if completion.GetFailure() != "" {
		return Value{}, &HostError{Code: completion.Failure, Message: completion.Message}
	}
	return Value{completion.GetValue()}, nil
}

func resultAs[T any](result Value) (T, error) {
	var value T
	err := result.decode(&value)
	return value, describe("the callback's result", err)
}
