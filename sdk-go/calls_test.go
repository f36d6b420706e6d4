package hookwire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/wire"
)

func TestAFailedHandlerFailsOnlyItsCallAndLogsNoPayload(t *testing.T) {
	var logged bytes.Buffer
	log.SetOutput(&logged)
	defer log.SetOutput(os.Stderr)

	cases := map[string]struct {
		handler func() (Answer, error)
		want    string
	}{
		"error":       {func() (Answer, error) { return Allow(), errors.New("broken") }, "broken"},
		"retry":       {func() (Answer, error) { return Answer{}, &RetryError{} }, "asked for a retry"},
		"no answer":   {func() (Answer, error) { return Answer{}.WithRule("r"), nil }, "gave no answer"},
		"bad value":   {func() (Answer, error) { return Replace(math.NaN()).WithValue(1), nil }, "cannot write a float64"},
		"bad fact":    {func() (Answer, error) { return Allow().WithFact("f", t.Name), nil }, "cannot write a func"},
		"panic":       {func() (Answer, error) { panic("hunter2") }, "panicked"},
		"nil pointer": {func() (Answer, error) { return Allow(), (*fs.PathError)(nil) }, "panicked"},
		"exit":        {func() (Answer, error) { runtime.Goexit(); return Allow(), nil }, "panicked"},
		"too large":   {func() (Answer, error) { return Replace(strings.Repeat("x", 40<<10)), nil }, "limit of 32768 bytes"},
	}
	_, peer, _ := attached(t, guard(func(_ context.Context, event *Event) (Answer, error) {
		return cases[event.ID].handler()
	}))
	peer.welcomeWith(&pb.Welcome{MaxFrameBytes: 64 << 10})
	id := uint64(0)
	for name, c := range cases {
		id++
		peer.call(id, name)
		failsWith(t, errors.New(peer.expect(id, failed).Message), c.want)
	}

	log.SetOutput(os.Stderr)
	if text := logged.String(); strings.Contains(text, "hunter2") || !strings.Contains(text, "calls_test.go") {
		t.Errorf("the log must have the panic's place, and not its value:\n%s", text)
	}
}

func TestACallWithNoHandlerFails(t *testing.T) {
	plugin := New()
	plugin.Decide("pre_tool_cal", blockAll)
	_, peer, _ := attached(t, plugin)
	peer.call(1, "a")
	failsWith(t, errors.New(peer.expect(1, failed).Message), "no handler that decides `pre_tool_call`")
}

func TestTextThatIsNotUTF8OrTooLongDoesNotEndTheStream(t *testing.T) {
	const bad = "a\xffb"
	_, peer, _ := attached(t, guard(func(_ context.Context, event *Event) (Answer, error) {
		event.Settings().ReportProblem(bad)
		answer := Block(bad+strings.Repeat("é", 16<<10)).WithRule(bad).WithShadowRule(bad, VerdictAsk)
		return answer.WithAddedContext(bad, "c").WithFact(bad, strings.Repeat("x", 20<<10)), nil
	}))
	peer.welcome()
	peer.call(1, "a")
	reply := peer.expect(1, block)
	equal(t, len(reply.Message), 16<<10-1)
	equal(t, utf8.ValidString(reply.Message), true)
	equal(t, reply.GetContext(), "a\uFFFDb\n\nc")
	equal(t, fmt.Sprint(reply.ContextPieces), "[5 1]")
	equal(t, reply.ShadowRules[0].Verdict, pb.Verdict_VERDICT_ASK)
	equal(t, len(reply.Facts["a\uFFFDb"]), 16<<10+len(`"\"`))
}

func TestFramesMayBeLargerThanGRPCsDefault(t *testing.T) {
	_, peer, _ := attached(t, guard(func(_ context.Context, event *Event) (Answer, error) {
		return Replace(event.Payload.Value("text")), nil
	}))
	peer.welcomeWith(&pb.Welcome{MaxFrameBytes: wire.MaxFrameBytes})
	text := []byte(`"` + strings.Repeat("x", 5<<20) + `"`)
	peer.deliver(&pb.Delivery{Id: 1, Call: &pb.Call{}, Event: &pb.Event{Payload: map[string][]byte{"text": text}}})
	equal(t, bytes.Equal(peer.expect(1, allow).Value, text), true)
}

func TestACallsContextEndsWithCancelTheDeadlineOrTheStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended := make(chan string, 1)
		peer := piped(t, processOf(guard(func(ctx context.Context, event *Event) (Answer, error) {
			started := time.Now()
			<-ctx.Done()
			ended <- fmt.Sprint(event.ID, ": ", ctx.Err(), " after ", time.Since(started))
			return Answer{}, ctx.Err()
		})))
		peer.call(1, "cancelled")
		peer.call(2, "cut off")
		peer.deliver(&pb.Delivery{Id: 3, Event: eventNamed("late"), Call: &pb.Call{TimeLeftMs: 750}})
		synctest.Wait()

		peer.cancel(1)
		equal(t, <-ended, "cancelled: context canceled after 0s")
		equal(t, <-ended, "late: context deadline exceeded after 750ms")
		// The broker must count a timeout, and not an error.
		peer.expectSilence()
		peer.end(nil)
		equal(t, <-ended, "cut off: context canceled after 750ms")
	})
}

func TestAnAnswerIsSentAfterTheDeadlineUnlessTheBrokerHasCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer := piped(t, processOf(guard(func(context.Context, *Event) (Answer, error) {
			time.Sleep(time.Minute)
			return Allow(), nil
		})))
		for id := range uint64(2) {
			peer.deliver(&pb.Delivery{Id: id + 1, Call: &pb.Call{TimeLeftMs: 750}})
		}
		peer.cancel(1)
		peer.expect(2, allow)
		peer.expectSilence()
	})
}

func TestAHandlerThatIgnoresCancelKeepsItsPermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		plugin := guard(func(_ context.Context, event *Event) (Answer, error) {
			if event.ID == "stuck" {
				<-release
			}
			return Allow(), nil
		})
		plugin.MaxConcurrentCalls = 1
		peer := piped(t, processOf(plugin))
		equal(t, peer.hello.MaxInFlight, 1)

		peer.call(1, "stuck")
		synctest.Wait()
		peer.cancel(1)
		peer.call(2, "next")
		peer.expectSilence()
		close(release)
		peer.expect(2, allow)
		peer.expectSilence()
	})
}

func TestAStreamEndsWhileItsOutboxIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		peer := piped(t, processOf(observing(func(context.Context, *Event) error { return nil })))
		// Nobody reads the replies, so the worker waits for room, with the queue's lock.
		peer.deliver(&pb.Delivery{Id: 1, Event: eventNamed("a"), Following: numbered(2 * maxQueuedFrames / 3)})
		peer.deliver(&pb.Delivery{Id: 10_000, Event: eventNamed("b"), Following: numbered(2 * maxQueuedFrames / 3)})
		peer.end(nil)
		equal(t, peer.wait(), errStreamEnded)
	})
}

func TestASecondHandlerIsRefused(t *testing.T) {
	decide := func(context.Context, *PreToolCall) (Answer, error) { return Allow(), nil }
	tool := func(context.Context, *ToolInvocation) (string, error) { return "", nil }
	for name, add := range map[string]func(*Plugin){
		"decide":  func(p *Plugin) { Decide(p, decide) },
		"observe": func(p *Plugin) { p.Observe("*", func(context.Context, *Event) error { return nil }) },
		"gap":     func(p *Plugin) { p.OnGap(logGap) },
		"tool":    func(p *Plugin) { p.Tool("t", "", "{}", tool) },
		"skill":   func(p *Plugin) { p.Skill("s", "", "") },
	} {
		t.Run(name, func(t *testing.T) {
			plugin := New()
			add(plugin)
			defer func() { failsWith(t, fmt.Errorf("%v", recover()), "already has a") }()
			add(plugin)
		})
	}
}
