// Package hookwiretest runs a plugin's handlers without a broker, and holds their answers to the
// broker's rules.
//
// Wherever a method takes a payload, arguments or settings, a string is taken as JSON text, nil as
// an empty object, and any other value is encoded as by json.Marshal.
package hookwiretest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"hookwire.invalid/hookwire"
	"hookwire.invalid/hookwire/internal/catalogue"
	"hookwire.invalid/hookwire/internal/direct"
	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/jsontext"
)

// Harness calls a plugin's handlers as a broker would. Make one with [New]. Its methods are safe
// for concurrent use, and its fields may be changed between calls.
type Harness struct {
	// Profile is the profile of the next events. It starts as "default".
	Profile string
	// Config is the plugin's `config` in that profile.
	Config any
	// DataDir is the plugin's data folder in that profile. By default there is none.
	DataDir string
	// Host stands in for the host. It gets each callback's kind, such as "llm", and its arguments.
	// Its result is encoded as by json.Marshal. Without it, each callback is refused.
	Host func(kind string, arguments hookwire.Object) (any, error)

	plugin direct.Plugin

	mu sync.Mutex
	// profiles are those of which the plugin has been told.
	profiles map[string]*pb.ProfileSettings
}

// New returns a harness for a plugin that has all its handlers.
func New(plugin *hookwire.Plugin) *Harness {
	h := &Harness{Profile: "default", profiles: map[string]*pb.ProfileSettings{}}
	h.plugin = direct.Open(plugin, h.callBack)
	return h
}

// Welcome tells the plugin of the current profile and its settings, unless it knows them. Each
// method that delivers something does this first.
func (h *Harness) Welcome() error {
	config, err := objectText(h.Config)
	if err != nil {
		return fmt.Errorf("the config %w", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.profiles[h.Profile] = &pb.ProfileSettings{Config: config, DataDir: h.DataDir}
	h.plugin.Welcome(h.profiles)
	return nil
}

// RemoveProfile takes a profile away from the plugin.
func (h *Harness) RemoveProfile(name string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.profiles, name)
	h.plugin.Welcome(h.profiles)
}

// Problem returns the problem that the plugin reports for the current profile, or "".
func (h *Harness) Problem() string {
	return h.plugin.Health(h.Profile).Problem
}

// Warning returns the warning that the plugin reports for the current profile, or "".
func (h *Harness) Warning() string {
	return h.plugin.Health(h.Profile).Warning
}

// IsBusy reports whether the plugin says that it is busy in the current profile.
func (h *Harness) IsBusy() bool {
	return h.plugin.Health(h.Profile).Busy
}

// Option changes one event or its call.
type Option struct {
	apply func(*pb.Event, *pb.Call)
}

// DryRun marks a call as not real.
func DryRun() Option {
	return Option{func(_ *pb.Event, call *pb.Call) { call.DryRun = true }}
}

// Explain asks for the facts of a call.
func Explain() Option {
	return Option{func(_ *pb.Event, call *pb.Call) { call.Explain = true }}
}

// Synthetic marks an observed event as a close that the broker made, with this reason code.
func Synthetic(reason string) Option {
	return Option{func(event *pb.Event, _ *pb.Call) { event.Synthetic, event.CloseReason = true, reason }}
}

// hookEvent returns an event of a hook in the catalogue, and a call with all the hook's powers.
func (h *Harness) hookEvent(hook string, payload any, options []Option) (*pb.Event, *pb.Call, error) {
	// A misspelt hook must fail the test, even if no handler would see it.
	entry, ok := catalogue.Hooks[hook]
	if !ok {
		return nil, nil, fmt.Errorf("there is no hook `%s`; take a name from the catalogue", hook)
	}
	event, err := h.event(hook, payload)
	if err != nil {
		return nil, nil, err
	}
	call := &pb.Call{
		MayBlock:      entry.MayBlock,
		MayAsk:        entry.MayAsk,
		MayTransform:  entry.Replaces != "",
		MayAddContext: entry.MayAddContext,
		Field:         entry.Field,
	}
	for _, option := range options {
		option.apply(event, call)
	}
	return event, call, nil
}

func (h *Harness) event(hook string, payload any) (*pb.Event, error) {
	if err := h.Welcome(); err != nil {
		return nil, err
	}
	text, err := objectText(payload)
	if err != nil {
		return nil, fmt.Errorf("the payload %w", err)
	}
	var fields hookwire.Object
	if err := fields.UnmarshalJSON(text); err != nil {
		return nil, err
	}

	// As in the broker, the envelope takes its ids from the payload, where those are strings.
	id := func(field string) string {
		text, _ := fields.Text(field)
		return text
	}
	event := &pb.Event{
		Id:              rand.Text(),
		Hook:            hook,
		Profile:         h.Profile,
		SessionId:       id("session_id"),
		TurnId:          id("turn_id"),
		CallId:          id("tool_call_id"),
		ParentSessionId: id("parent_session_id"),
		Tool:            id("tool_name"),
		TimeUnixNano:    time.Now().UnixNano(),
		Payload:         map[string][]byte{},
	}
	for name, value := range fields.All() {
		event.Payload[name] = value.JSON()
	}
	return event, nil
}

// objectText returns the JSON text of an object. An error is worded to follow the object's name.
func objectText(value any) ([]byte, error) {
	var text []byte
	switch value := value.(type) {
	case nil:
		text = []byte("{}")
	case string:
		text = []byte(value)
	default:
		var err error
		if text, err = jsontext.Encode(value); err != nil {
			return nil, fmt.Errorf("is wrong: %w", err)
		}
	}

	// Depth counts from each field, so the fields are checked one by one.
	var fields hookwire.Object
	if jsontext.KindOf(text) != jsontext.Object || fields.UnmarshalJSON(text) != nil {
		return nil, errors.New("is not a JSON object with distinct keys")
	}
	for _, field := range fields.All() {
		if err := jsontext.CheckStrictly(field.JSON()); err != nil {
			return nil, err
		}
	}
	return text, nil
}

func (h *Harness) callBack(_ context.Context, callback *pb.Callback) (*pb.Completion, error) {
	if h.Host == nil {
		return &pb.Completion{Failure: "not_granted", Message: "the harness has no host; set its field Host"}, nil
	}
	var arguments hookwire.Object
	if err := arguments.UnmarshalJSON(callback.Arguments); err != nil {
		return nil, err
	}
	result, err := h.Host(callback.Kind, arguments)
	if err != nil {
		failure := &pb.Completion{Failure: "error", Message: err.Error()}
		if refusal, ok := errors.AsType[*hookwire.HostError](err); ok {
			failure.Failure = cmp.Or(refusal.Code, failure.Failure)
		}
		return failure, nil
	}
	text, err := jsontext.Encode(result)
	return &pb.Completion{Value: text}, err
}
