package hookwire

import (
	"errors"
	"runtime"
	"sync"
	"time"

	"hookwire.invalid/hookwire/internal/observer"
	"hookwire.invalid/hookwire/internal/wire"
)

// RetryError is the error with which an observer, a gap handler or a [Hold] asks for its event to
// be sent again later. The later events of the session wait behind that event. An error that wraps
// a RetryError counts too. On a call, a RetryError is a failure like any other.
type RetryError struct {
	// Err is the cause, which `hookwire status` shows. It may be nil.
	Err error
	// After is the least time to wait. If it is zero, the broker chooses.
	After time.Duration
}

func (e *RetryError) Error() string {
	if e.Err == nil {
		return "it asked for a retry"
	}
	return e.Err.Error()
}

// Unwrap returns the cause.
func (e *RetryError) Unwrap() error {
	return e.Err
}

func settlementOf(err error) observer.Settlement {
	if err == nil {
		return observer.Settlement{Outcome: observer.Acknowledged}
	}
	message := wire.Message(err.Error())
	if retry, ok := errors.AsType[*RetryError](err); ok {
		return observer.Settlement{Outcome: observer.Retry, Message: message, After: retry.After}
	}
	return observer.Settlement{Outcome: observer.Failed, Message: message}
}

// Hold keeps an observed event unanswered after its handler has returned nil, for work that is
// finished later, such as a batch. If the process ends first, the event is delivered again. If the
// handler returns an error, that is the event's answer at once, and its holds have no effect.
//
// The broker sends nothing more while 1,024 events or 8 MiB are unanswered.
type Hold struct {
	pending *observer.Pending
	cleanup runtime.Cleanup
	once    sync.Once
}

// Hold holds the event until [Hold.Done]. Call it before the handler returns. The hold of a call
// has no effect.
func (e *Event) Hold() *Hold {
	if e.pending == nil || !e.pending.Hold() {
		return &Hold{}
	}
	hold := &Hold{pending: e.pending}
	// A lost hold would keep its place in flight for ever, and enough of them would stop the lane.
	hold.cleanup = runtime.AddCleanup(hold, func(pending *observer.Pending) {
		// Release may wait for the stream, and all cleanups of a process share few goroutines.
		go pending.Release(observer.Settlement{
			Outcome: observer.Abandoned,
			Message: "its hold was dropped without an answer; call Done on each hold",
		})
	}, e.pending)
	return hold
}

// HoldUntilLaterEvent is [Event.Hold] for work that waits for a later event of the same session.
// The broker must know of such a hold, or else it sends nothing more of a session whose held event
// had been retried.
func (e *Event) HoldUntilLaterEvent() *Hold {
	if e.pending != nil {
		e.pending.AwaitLaterEvent()
	}
	return e.Hold()
}

// Done ends the hold as a handler's result would: nil acknowledges the event, a [RetryError] has it
// sent again, and any other error counts it as failed. Only the first call counts. An event with
// several holds is answered after the last, and then a retry outranks a failure.
//
// A hold that is collected as garbage before this call has its event sent again.
func (h *Hold) Done(err error) {
	if h.pending == nil {
		return
	}
	settlement := settlementOf(err)
	h.once.Do(func() {
		h.cleanup.Stop()
		h.pending.Release(settlement)
	})
}
