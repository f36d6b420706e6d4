package hookwire

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"sync"
	"time"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/observer"
	"hookwire.invalid/hookwire/internal/wire"
)

const (
	defaultConcurrentCalls = 1024
	// mostConcurrentCalls is the most that the broker lets a stream have in flight.
	mostConcurrentCalls = 4096
)

// process runs the handlers of a plugin that is being served, and holds what all its streams share.
type process struct {
	plugin *Plugin
	// instance tells this process from other replicas. A process id would not do, since that is
	// the same in every container.
	instance string
	callBack caller
	reports  *reports
	observed *observer.Shared
	// A running handler has one of these permits. The broker's limit on deliveries in flight is not
	// enough, because a handler may go on after its call is cancelled.
	callPermits, invocationPermits chan struct{}
	// profileHandlers keeps the lanes from running the handlers of profiles at the same time.
	profileHandlers sync.Mutex
}

func newProcess(plugin *Plugin, callBack caller) *process {
	calls := min(plugin.MaxConcurrentCalls, mostConcurrentCalls)
	if calls <= 0 {
		calls = defaultConcurrentCalls
	}
	return &process{
		plugin:            plugin,
		instance:          rand.Text(),
		callBack:          callBack,
		reports:           newReports(),
		observed:          observer.NewShared(plugin.ObserveProfilesConcurrently),
		callPermits:       make(chan struct{}, calls),
		invocationPermits: make(chan struct{}, calls),
	}
}

// call returns the reply to a call, or nil if the call needs none any more. The context wanted ends
// when the broker stops waiting. An answer is still sent after the deadline, since only the broker
// can tell that it is late.
func (p *process) call(
	wanted context.Context, event *pb.Event, call *pb.Call, settings *Profile, maxBytes int,
) *pb.Reply {
	ctx, cancel := withDeadline(wanted, call)
	defer cancel()

	permits := p.callPermits
	if call.GetInvocation() != nil {
		permits = p.invocationPermits
	}
	select {
	case permits <- struct{}{}:
	case <-ctx.Done():
		return nil
	}

	var reply *pb.Reply
	settled := start(func() error {
		defer func() { <-permits }()
		handler, err := p.plugin.deciderFor(event.GetHook(), call)
		if err != nil {
			return err
		}
		answer, err := handler(ctx, newEvent(event, call, settings))
		if err != nil {
			return err
		}
		reply, err = answer.reply(maxBytes)
		return err
	})

	select {
	case <-wanted.Done():
		return nil
	case settlement := <-settled:
		switch {
		case settlement.Outcome == observer.Acknowledged:
			return reply
		case ctx.Err() != nil:
			// The handler has only given up. The broker must count a timeout, which unlike an
			// error may open the breaker.
			return nil
		default:
			return &pb.Reply{Outcome: pb.Outcome_OUTCOME_ERROR, Message: settlement.Message}
		}
	}
}

func withDeadline(parent context.Context, call *pb.Call) (context.Context, context.CancelFunc) {
	if call.TimeLeftMs == 0 {
		return context.WithCancel(parent)
	}
	return context.WithTimeout(parent, time.Duration(call.TimeLeftMs)*time.Millisecond)
}

func (p *process) eventHandler(observed *pb.Event, settings *Profile) observer.Handler {
	return func(ctx context.Context, pending *observer.Pending) observer.Settlement {
		return <-start(func() error {
			event := newEvent(observed, nil, settings)
			event.pending = pending
			return p.plugin.observe(ctx, event)
		})
	}
}

func (p *process) gapHandler(gap *pb.Gap, settings *Profile) observer.Handler {
	handler := p.plugin.onGap
	if handler == nil {
		handler = logGap
	}
	return func(ctx context.Context, _ *observer.Pending) observer.Settlement {
		return <-start(func() error { return handler(ctx, newGap(gap, settings)) })
	}
}

func logGap(ctx context.Context, gap *Gap) error {
	var count any = "unknown"
	if gap.Count != nil {
		count = *gap.Count
	}
	slog.WarnContext(ctx, "missed events", "profile", gap.Profile, "reason", gap.Reason, "count", count)
	return nil
}

func (p *process) drain(ctx context.Context) observer.Settlement {
	if p.plugin.onDrain == nil {
		return observer.Settlement{Outcome: observer.Acknowledged}
	}
	return <-start(func() error { return p.plugin.onDrain(ctx) })
}

func (p *process) profileAdded(profile *Profile) {
	if !p.runProfileHandler(p.plugin.onProfile, profile) {
		profile.ReportProblem("its handler for profiles panicked; see its log")
	}
}

func (p *process) profileRemoved(profile *Profile) {
	// A panic is logged, and the profile has no status left in which to show it.
	p.runProfileHandler(p.plugin.onProfileRemoved, profile)
}

// runProfileHandler reports whether the handler, if there is one, returned.
func (p *process) runProfileHandler(handler func(*Profile), profile *Profile) bool {
	if handler == nil {
		return true
	}
	p.profileHandlers.Lock()
	defer p.profileHandlers.Unlock()
	settlement := <-start(func() error {
		handler(profile)
		return nil
	})
	return settlement.Outcome == observer.Acknowledged
}

// start runs the plugin's own code on a new goroutine, and tells how that ended. A panic and
// runtime.Goexit are failures.
func start(work func() error) <-chan observer.Settlement {
	settled := make(chan observer.Settlement, 1)
	go func() {
		settlement := settlementOf(errPanicked)
		defer func() {
			if value := recover(); value != nil {
				logPanic(value)
			}
			settled <- settlement
		}()
		// The error's own methods are the plugin's code too, and may panic as well.
		settlement = settlementOf(work())
	}()
	return settled
}

var errPanicked = errors.New("its handler panicked; see its log")

func logPanic(value any) {
	// Any value but the runtime's own may hold a part of the payload.
	cause := fmt.Sprintf("a value of type %T", value)
	if err, ok := value.(runtime.Error); ok {
		cause = wire.Message(err.Error())
	}
	slog.Error("a handler panicked", "with", cause, "stack", string(debug.Stack()))
}
