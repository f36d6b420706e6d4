package hookwiretest

import (
	"context"
	"crypto/rand"
	"errors"

	"hookwire.invalid/hookwire"
	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/observer"
)

// Observe delivers an observed event, and returns when its handler does. If the handler has asked
// for a retry, the error is a *hookwire.RetryError. An event that is still held gives nil.
func (h *Harness) Observe(ctx context.Context, hook string, payload any, options ...Option) error {
	select {
	case err := <-h.ObserveHeld(ctx, hook, payload, options...):
		return err
	default:
		return nil
	}
}

// ObserveHeld is like [Harness.Observe], for a handler that holds its event. The channel gets one
// value, which is what the broker would be told, as soon as the event's last hold has ended.
func (h *Harness) ObserveHeld(ctx context.Context, hook string, payload any, options ...Option) <-chan error {
	answer := make(chan error, 1)
	event, _, err := h.hookEvent(hook, payload, options)
	if err != nil {
		answer <- err
		return answer
	}
	h.plugin.Observe(ctx, event).Watch(func(settlement observer.Settlement) { answer <- errorOf(settlement) })
	return answer
}

// Gap delivers a gap, whose count is nil if it is unknown. A retry shows as in [Harness.Observe].
func (h *Harness) Gap(ctx context.Context, reason string, count *uint64) error {
	if err := h.Welcome(); err != nil {
		return err
	}
	return errorOf(h.plugin.Gap(ctx, &pb.Gap{Id: rand.Text(), Profile: h.Profile, Reason: reason, Count: count}))
}

// Drain runs the plugin's handler for draining.
func (h *Harness) Drain(ctx context.Context) error {
	return errorOf(h.plugin.Drain(ctx))
}

func errorOf(settlement observer.Settlement) error {
	switch {
	case settlement.IsRetry():
		return &hookwire.RetryError{Err: errors.New(settlement.Message), After: settlement.After}
	case settlement.Outcome == observer.Failed:
		return errors.New(settlement.Message)
	default:
		return nil
	}
}
