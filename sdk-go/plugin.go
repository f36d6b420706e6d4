// Package hookwire is the Go SDK for hookwire's plugins.
//
// A plugin is a set of handlers. The broker's configuration says which of them are called, and with
// what powers. Add each handler with [Decide] or [Observe], which infer the hook from the type of
// the handler's event, and then call [Plugin.Run]. The package hookwiretest runs the handlers
// without a broker.
//
// Each call has a goroutine of its own, and a context that ends when nobody waits for the answer
// any more. Observed events run one at a time, in order, beside the calls. An error or a panic in
// a handler fails only that event. The SDK logs through slog's default logger, and never logs a
// payload or a setting.
package hookwire

import (
	"context"
	"fmt"
	"maps"
	"slices"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

// anyHook stands for each hook that has no handler of its own.
const anyHook = "*"

type (
	decideFunc  = func(context.Context, *Event) (Answer, error)
	observeFunc = func(context.Context, *Event) error
)

// Plugin is a set of handlers. Make one with [New], and do not change it once it is being served.
//
// Adding a second handler for the same purpose panics, as the first would otherwise vanish.
type Plugin struct {
	// MaxConcurrentCalls is how many handlers of calls may run at once, and also how many handlers
	// of invocations. The default is 1,024, and the most is 4,096. Further calls wait, within their
	// deadlines. A handler counts until it returns, even if its call has been cancelled.
	MaxConcurrentCalls int
	// ObserveProfilesConcurrently lets the observed events of different profiles run side by side,
	// so that a slow handler holds up only its own profile. Each profile's events still run one at
	// a time, in order.
	ObserveProfilesConcurrently bool

	deciders         map[string]decideFunc
	observers        map[string]observeFunc
	invokers         map[provision]decideFunc
	provisions       *pb.Provisions
	onGap            func(context.Context, *Gap) error
	onProfile        func(*Profile)
	onProfileRemoved func(*Profile)
	onDrain          func(context.Context) error
}

// New returns a plugin with no handlers.
func New() *Plugin {
	return &Plugin{
		deciders:  map[string]decideFunc{},
		observers: map[string]observeFunc{},
		invokers:  map[provision]decideFunc{},
	}
}

// typedEvent is a pointer to a struct that embeds an [Event] and has the fields of its payload.
type typedEvent[E any] interface {
	*E
	envelope() *Event
}

// HookEvent is a pointer to the type of one hook's events, such as *[PreToolCall].
type HookEvent[E any] interface {
	typedEvent[E]
	hook() string
}

// Decide adds the handler for the calls on one hook: vetoes, transforms and tracking. The type of
// the handler's event names the hook.
//
// A payload field that is absent or null is the zero value of its type. A field of another type
// fails the call before the handler runs.
func Decide[E any, P HookEvent[E]](plugin *Plugin, handler func(context.Context, P) (Answer, error)) {
	plugin.Decide(P(nil).hook(), withTypedEvent(handler))
}

// Observe adds the handler for the observed events of one hook. The type of the handler's event
// names the hook, and the payload is read as for [Decide].
func Observe[E any, P HookEvent[E]](plugin *Plugin, handler func(context.Context, P) error) {
	plugin.Observe(P(nil).hook(), func(ctx context.Context, event *Event) error {
		typed, err := readEvent[E, P](event)
		if err != nil {
			return err
		}
		return handler(ctx, typed)
	})
}

func withTypedEvent[E any, P typedEvent[E], R any](
	handler func(context.Context, P) (R, error),
) func(context.Context, *Event) (R, error) {
	return func(ctx context.Context, event *Event) (R, error) {
		typed, err := readEvent[E, P](event)
		if err != nil {
			var zero R
			return zero, err
		}
		return handler(ctx, typed)
	}
}

func readEvent[E any, P typedEvent[E]](event *Event) (P, error) {
	typed := P(new(E))
	*typed.envelope() = *event
	return typed, decodePayload(event.Payload, typed)
}

// Decide adds the handler for the calls on a hook by its name, which need not be in the catalogue.
// "*" stands for each hook that has no handler of its own. A call that finds no handler fails, so
// that a guard cannot vanish through a misspelt name.
func (p *Plugin) Decide(hook string, handler func(context.Context, *Event) (Answer, error)) {
	refuseSecond(p.deciders[hook] != nil, "handler that decides `"+hook+"`")
	p.deciders[hook] = handler
}

// Observe adds the handler for the observed events of a hook by its name, or by "*". An event is
// acknowledged when its handler returns nil. An error counts it as failed, unless the error is a
// [RetryError].
func (p *Plugin) Observe(hook string, handler func(context.Context, *Event) error) {
	refuseSecond(p.observers[hook] != nil, "handler that observes `"+hook+"`")
	p.observers[hook] = handler
}

// OnGap sets the handler for gaps, which runs in order with the observed events and may return a
// [RetryError]. By default a gap is logged.
func (p *Plugin) OnGap(handler func(context.Context, *Gap) error) {
	refuseSecond(p.onGap != nil, "handler for gaps")
	p.onGap = handler
}

// OnProfile sets a handler that gets each profile before the profile's first event, and again after
// a reconnect or a change of its settings, so that bad settings can be reported at once. Each lane
// calls the handler, and waits for it. No two handlers of profiles run at the same time.
func (p *Plugin) OnProfile(handler func(*Profile)) {
	refuseSecond(p.onProfile != nil, "handler for profiles")
	p.onProfile = handler
}

// OnProfileRemoved sets a handler that gets each profile that the broker has taken away from this
// process, so that what the plugin keeps for it can be freed. Each lane calls the handler.
func (p *Plugin) OnProfileRemoved(handler func(*Profile)) {
	refuseSecond(p.onProfileRemoved != nil, "handler for removed profiles")
	p.onProfileRemoved = handler
}

// OnDrain sets a handler that runs after the last observed event, when the broker drains the
// plugin. An event that is still held when the handler returns stays unacknowledged.
func (p *Plugin) OnDrain(handler func(context.Context) error) {
	refuseSecond(p.onDrain != nil, "handler for draining")
	p.onDrain = handler
}

func refuseSecond(hasFirst bool, what string) {
	if hasFirst {
		panic(fmt.Sprintf("hookwire: the plugin already has a %s; keep only one", what))
	}
}

// deciderFor returns the handler of a call.
func (p *Plugin) deciderFor(hook string, call *pb.Call) (decideFunc, error) {
	if invocation := call.GetInvocation(); invocation != nil {
		if handler := p.invokers[provision{invocation.Kind, invocation.Name}]; handler != nil {
			return handler, nil
		}
		return nil, fmt.Errorf("it does not provide `%s`", invocation.Name)
	}
	for _, name := range []string{hook, anyHook} {
		if handler := p.deciders[name]; handler != nil {
			return handler, nil
		}
	}
	return nil, fmt.Errorf("it has no handler that decides `%s`; add one, or correct its `hooks`", hook)
}

// observe runs the handler of an observed event, if there is one.
func (p *Plugin) observe(ctx context.Context, event *Event) error {
	for _, name := range []string{event.Hook, anyHook} {
		if handler := p.observers[name]; handler != nil {
			return handler(ctx, event)
		}
		// A plugin that tracks a closing hook gets the synthetic closes as observed events. Nobody
		// waits for those, so the answer is not used.
		if tracker := p.deciders[name]; tracker != nil && event.Synthetic {
			_, err := tracker(ctx, event)
			return err
		}
	}
	return nil
}

func (p *Plugin) handlers() *pb.Handlers {
	return &pb.Handlers{
		Decides:  slices.Sorted(maps.Keys(p.deciders)),
		Observes: slices.Sorted(maps.Keys(p.observers)),
	}
}
