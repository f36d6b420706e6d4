package observer

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

// Outcome is what a handler or a hold has made of an item. Where these differ, the later constant
// counts.
type Outcome int

// The outcomes.
const (
	Acknowledged Outcome = iota
	// Abandoned is a hold that was lost. The item is sent again, unless it has failed anyway.
	Abandoned
	Failed
	Retry
)

// Settlement is an outcome with its reason.
type Settlement struct {
	Outcome Outcome
	Message string
	// After is the least time before a retry, or zero.
	After time.Duration
}

// IsRetry reports whether the item has to come again.
func (s Settlement) IsRetry() bool {
	return s.Outcome == Retry || s.Outcome == Abandoned
}

func (s Settlement) reply(deliveryID uint64) *pb.Reply {
	reply := &pb.Reply{DeliveryId: deliveryID, Outcome: pb.Outcome_OUTCOME_ALLOW, Message: s.Message}
	switch {
	case s.Outcome == Failed:
		reply.Outcome = pb.Outcome_OUTCOME_ERROR
	case s.IsRetry():
		reply.Outcome = pb.Outcome_OUTCOME_RETRY
		if s.After > 0 {
			// Zero would mean that the broker chooses.
			reply.RetryAfterMs = uint32(min(max(s.After.Milliseconds(), 1), math.MaxUint32))
		}
	}
	return reply
}

// Handler runs the plugin's handler for one item, which may take holds on the given Pending.
type Handler func(context.Context, *Pending) Settlement

// Pending is the answer to an item, which is settled once the handler and all holds have ended.
type Pending struct {
	mu sync.Mutex
	// parties counts the handler and the holds that have not ended.
	parties          int
	settlement       Settlement
	awaitsLaterEvent bool
	watchers         []*func(Settlement)
}

// Run runs the handler, and returns an answer that is settled unless the handler has left holds.
func (h Handler) Run(ctx context.Context) *Pending {
	pending := &Pending{parties: 1}
	returned := h(ctx, pending)
	if returned.Outcome == Failed && ctx.Err() != nil {
		// The handler was interrupted, so a repeat of its item must not get this failure.
		returned.Outcome = Retry
	}

	pending.mu.Lock()
	// An error waits for no hold. A handler that fails may well have lost its holds, and after a
	// request for a retry the session's next event must not run.
	if returned.Outcome != Acknowledged || pending.settlement.Outcome == Retry {
		pending.parties = 1
	}
	pending.releaseAndUnlock(returned)
	return pending
}

// Hold adds a hold, and reports whether there was still time for that.
func (p *Pending) Hold() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.parties == 0 {
		return false
	}
	p.parties++
	return true
}

// AwaitLaterEvent notes that a hold lasts until a later event of the session has come.
func (p *Pending) AwaitLaterEvent() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.awaitsLaterEvent = true
}

func (p *Pending) isAwaitingLaterEvent() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.awaitsLaterEvent
}

// Release ends one hold. If that was the last, the watchers have run when Release returns, so a
// retry stops its session before the next event starts.
func (p *Pending) Release(settlement Settlement) {
	p.mu.Lock()
	p.releaseAndUnlock(settlement)
}

func (p *Pending) releaseAndUnlock(settlement Settlement) {
	var watchers []*func(Settlement)
	if p.parties > 0 {
		p.parties--
		if settlement.Outcome > p.settlement.Outcome {
			p.settlement = settlement
		}
	}
	if p.parties == 0 {
		watchers, p.watchers = p.watchers, nil
	}
	settlement = p.settlement
	p.mu.Unlock()

	for _, watcher := range watchers {
		(*watcher)(settlement)
	}
}

// Watch has watcher called when the answer is settled, which may be before Watch returns. Watchers
// run in the order in which they were added. The result removes the watcher.
func (p *Pending) Watch(watcher func(Settlement)) (stop func()) {
	p.mu.Lock()
	if p.parties == 0 {
		settlement := p.settlement
		p.mu.Unlock()
		watcher(settlement)
		return func() {}
	}
	defer p.mu.Unlock()
	p.watchers = append(p.watchers, &watcher)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.watchers = slices.DeleteFunc(p.watchers, func(other *func(Settlement)) bool { return other == &watcher })
	}
}
