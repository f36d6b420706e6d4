package hookwire

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/observer"
	"hookwire.invalid/hookwire/internal/wire"
)

// holding returns a plugin that holds each event but the one called "plain".
func holding(hold func(*Event) *Hold) (*Plugin, <-chan *Hold) {
	holds := make(chan *Hold, 16)
	return observing(func(_ context.Context, event *Event) error {
		if event.ID != "plain" {
			holds <- hold(event)
		}
		return nil
	}), holds
}

func TestAHeldEventIsAnsweredAsItsHoldEnds(t *testing.T) {
	plugin, holds := holding((*Event).Hold)
	_, peer, _ := attached(t, plugin)
	peer.welcome(wire.Retry, wire.Holding)
	for i, name := range []string{"a", "b", "c", "plain"} {
		peer.observe(uint64(i+1), name)
	}
	peer.expect(4, allow)

	a, b, c := <-holds, <-holds, <-holds
	b.Done(errors.New("broken"))
	b.Done(nil)
	equal(t, peer.expect(2, failed).Message, "broken")
	a.Done(nil)
	peer.expect(1, allow)
	c.Done(fmt.Errorf("saving: %w", &RetryError{Err: errors.New("away"), After: time.Minute}))
	reply := peer.expect(3, retry)
	equal(t, reply.Message, "saving: away")
	equal(t, reply.RetryAfterMs, 60_000)
}

func TestAHoldLastsAcrossAReconnect(t *testing.T) {
	plugin, holds := holding((*Event).HoldUntilLaterEvent)
	broker, peer, _ := attached(t, plugin)
	peer.welcome(wire.Holding)
	peer.observe(1, "a")
	equal(t, peer.expect(1, pb.Outcome_OUTCOME_UNSPECIFIED).Holding, true)
	peer.end(nil)

	// This broker would take `holding` for an acknowledgement.
	peer = <-broker.peers
	peer.welcome()
	peer.observe(7, "a")
	peer.observe(8, "plain")
	peer.expect(8, allow)
	equal(t, len(holds), 1)
	(<-holds).Done(nil)
	peer.expect(7, allow)
}

func TestARetriedHoldGivesBackTheRestOfItsSession(t *testing.T) {
	plugin, holds := holding((*Event).Hold)
	_, peer, _ := attached(t, plugin)
	peer.welcome(wire.Retry)
	peer.observe(1, "a")
	peer.observe(2, "b")
	a, b := <-holds, <-holds
	a.Done(&RetryError{})
	peer.expect(1, retry)
	peer.expect(2, retry)
	peer.observe(3, "plain")
	peer.expect(3, retry)

	peer.deliver(&pb.Delivery{Id: 4, Event: eventNamed("a"), Resumes: true})
	(<-holds).Done(nil)
	peer.expect(4, allow)
	peer.observe(5, "b")
	b.Done(nil)
	peer.expect(5, allow)
	equal(t, len(holds), 0)
}

func TestAnEventThatIsHeldAfterAnEarlierRetryIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var holds []*Hold
		peer := piped(t, processOf(observing(func(_ context.Context, event *Event) error {
			if holds = append(holds, event.Hold()); len(holds) == 2 {
				holds[0].Done(&RetryError{})
			}
			return nil
		})), wire.Retry)
		peer.observe(1, "a")
		peer.observe(2, "b")
		peer.expect(1, retry)
		peer.expect(2, retry)
		holds[1].Done(nil)
		peer.expectSilence()
	})
}

func TestAHandlersErrorWaitsForNoHold(t *testing.T) {
	holds := make(chan *Hold, 1)
	_, peer, _ := attached(t, observing(func(_ context.Context, event *Event) error {
		holds <- event.Hold()
		return errors.New("broken")
	}))
	peer.observe(1, "a")
	peer.expect(1, failed)
	(<-holds).Done(nil)
	peer.observe(2, "a")
	peer.expect(2, failed)
	equal(t, len(holds), 0)
}

func TestALostHoldHasItsEventSentAgain(t *testing.T) {
	plugin, holds := holding((*Event).Hold)
	_, peer, _ := attached(t, plugin)
	peer.welcome(wire.Retry)
	peer.observe(1, "a")
	<-holds
	go func() {
		for t.Context().Err() == nil {
			runtime.GC()
		}
	}()
	failsWith(t, errors.New(peer.expect(1, retry).Message), "dropped without an answer")
}

func TestAnOlderBrokerGetsNoRetryAndTheHandlerRunsAgainAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := time.Now()
		delays := []time.Duration{0, time.Minute, 24 * time.Hour}
		var runs []string
		peer := piped(t, processOf(observing(func(_ context.Context, event *Event) error {
			runs = append(runs, fmt.Sprint(event.ID, " ", time.Since(started)))
			if len(runs) <= len(delays) {
				return &RetryError{After: delays[len(runs)-1]}
			}
			return nil
		})))
		peer.observe(1, "a")
		peer.observe(2, "b")
		peer.expect(1, allow)
		peer.expect(2, allow)
		equal(t, strings.Join(runs, ", "), "a 0s, a 1s, a 1m1s, a 1h1m1s, b 1h1m1s")
	})
}

func TestANewStreamWaitsForTheHandlerOfTheOldOne(t *testing.T) {
	for name, c := range map[string]struct {
		result error
		runs   string
	}{
		"that succeeds":      {nil, "[a b]"},
		"that was cancelled": {context.Canceled, "[a a b]"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				release := make(chan error)
				var runs []string
				process := processOf(observing(func(_ context.Context, event *Event) error {
					if runs = append(runs, event.ID); len(runs) == 1 {
						return <-release
					}
					return nil
				}))
				old := piped(t, process, wire.Retry)
				old.observe(1, "a")
				old.expectSilence()
				old.end(nil)

				peer := piped(t, process, wire.Retry)
				peer.observe(1, "a")
				peer.observe(2, "b")
				peer.expectSilence()
				release <- c.result
				peer.expect(1, allow)
				peer.expect(2, allow)
				equal(t, fmt.Sprint(runs), c.runs)
			})
		})
	}
}

func TestOnlyAnEventOfTheSameProfileSourceAndIDIsARepeat(t *testing.T) {
	runs := make(chan struct{}, 16)
	_, peer, _ := attached(t, observing(func(context.Context, *Event) error {
		runs <- struct{}{}
		return nil
	}))
	for i, event := range []*pb.Event{
		{Id: "a"}, {Id: "a", Profile: "other"}, {Id: "a", Source: &pb.Source{Id: "other"}}, {}, {},
		{Id: "a", SessionId: "the only repeat"},
	} {
		peer.deliver(&pb.Delivery{Id: uint64(i + 1), Event: event})
		peer.expect(uint64(i+1), allow)
	}
	equal(t, len(runs), 5)
}

func TestProfilesWaitForEachOtherOnlyByDefault(t *testing.T) {
	for isConcurrent, order := range map[bool][]uint64{false: {1, 2, 3}, true: {3, 1, 2}} {
		synctest.Test(t, func(t *testing.T) {
			plugin := observing(func(_ context.Context, event *Event) error {
				if event.ID == "slow" {
					time.Sleep(time.Minute)
				}
				return nil
			})
			plugin.ObserveProfilesConcurrently = isConcurrent
			peer := piped(t, processOf(plugin))
			peer.observe(1, "slow")
			peer.observe(2, "behind")
			peer.deliver(&pb.Delivery{Id: 3, Event: &pb.Event{Profile: "home"}})
			for _, id := range order {
				peer.expect(id, allow)
			}
		})
	}
}

func TestAcknowledgementsAreJoinedUntilTheyAreManyOrOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer := piped(t, processOf(observing(func(_ context.Context, event *Event) error {
			if event.ID == "first" || event.ID == "299" {
				time.Sleep(time.Minute)
			}
			return nil
		})), wire.Batches)
		peer.deliver(&pb.Delivery{Id: 1, Event: eventNamed("first"), Following: numbered(300)})
		equal(t, peer.expect(256, allow).AcknowledgesFrom, 1)
		full := time.Now()
		equal(t, peer.expect(300, allow).AcknowledgesFrom, 257)
		equal(t, time.Since(full), maxRangeAge)
		equal(t, peer.expect(301, allow).AcknowledgesFrom, 0)
		equal(t, time.Since(full), time.Minute)
	})
}

func TestACancelledEventThatWaitsIsNotHandled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer := piped(t, processOf(observing(func(context.Context, *Event) error {
			time.Sleep(time.Second)
			return nil
		})))
		peer.deliver(&pb.Delivery{Id: 1, Event: eventNamed("a"), Following: numbered(2)})
		peer.cancel(2)
		peer.expect(1, allow)
		peer.expect(3, allow)
	})
}

func TestABrokerThatIgnoresTheLimitInFlightIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer := piped(t, processOf(observing(func(ctx context.Context, _ *Event) error {
			<-ctx.Done()
			return nil
		})))
		peer.deliver(&pb.Delivery{Id: 1, Event: eventNamed("a"), Following: numbered(9000)})
		equal(t, peer.wait(), observer.ErrOverrun)
	})
}

func TestTheDrainHandlerRunsLastAndWhatIsStillHeldStaysUnanswered(t *testing.T) {
	plugin, holds := holding((*Event).Hold)
	plugin.OnDrain(func(context.Context) error {
		equal(t, len(holds), 2)
		(<-holds).Done(nil)
		return nil
	})
	_, peer, _ := attached(t, plugin)
	peer.welcome(wire.Batches)
	peer.observe(1, "a")
	peer.observe(2, "b")
	peer.drain()
	peer.expect(1, allow)
	peer.expectEnd()
	peer.end(nil)
	(<-holds).Done(nil)
}
