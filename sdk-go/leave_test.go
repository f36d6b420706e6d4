package hookwire

import (
	"context"
	"log"
	"log/slog"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"hookwire.invalid/hookwire/internal/wire"
)

// slowGuard returns a plugin whose handler sends its profile on a channel twice, so that the test
// learns of its start and chooses its end.
func slowGuard() (*Plugin, <-chan *Profile) {
	steps := make(chan *Profile)
	return guard(func(ctx context.Context, event *Event) (Answer, error) {
		for range 2 {
			select {
			case steps <- event.Settings():
			case <-ctx.Done():
			}
		}
		return Block("No."), nil
	}), steps
}

func (p *peer) expectLeaving() {
	p.t.Helper()
	_, health := p.health()
	equal(p.t, health.Leaving, true)
}

func TestAPluginThatLeavesFinishesItsCallsAndDoesNotDialAgain(t *testing.T) {
	plugin, steps := slowGuard()
	_, peer, running := attached(t, plugin)
	peer.welcome(wire.Leaving)
	peer.call(1, "a")
	profile := <-steps

	running.leave()
	peer.expectLeaving()
	profile.ReportWarning("changed")
	peer.expectLeaving()
	peer.drain()
	<-steps
	peer.expect(1, block)
	peer.expectEnd()
	peer.end(nil)
	equal(t, running.wait(), nil)
}

func TestAListeningPluginThatLeavesTakesNoNewStream(t *testing.T) {
	plugin, steps := slowGuard()
	address, running := listening(t, plugin, "", nil)
	current, older := must(dialPlugin(t, address, nil)), must(dialPlugin(t, address, nil))
	current.welcome(wire.Leaving)
	older.welcome()
	current.call(1, "a")
	<-steps

	running.leave()
	older.expectEnd()
	current.expectLeaving()
	if _, err := dialPlugin(t, address, nil); err == nil {
		t.Error("a new stream was served")
	}
	current.drain()
	<-steps
	current.expect(1, block)
	current.expectEnd()
	equal(t, running.wait(), nil)
}

func TestLeavingWaitsTenSecondsAndOnlyForABrokerThatKnowsIt(t *testing.T) {
	for feature, want := range map[string]time.Duration{wire.Leaving: 10 * time.Second, wire.Retry: 0} {
		synctest.Test(t, func(t *testing.T) {
			peer := piped(t, processOf(New()), feature)
			time.Sleep(time.Hour)
			told := time.Now()
			peer.leave()
			if peer.wait() == nil {
				t.Error("the stream counts as drained")
			}
			equal(t, time.Since(told), want)
		})
	}
}

type exitOnWarning struct {
	slog.Handler
}

func (h exitOnWarning) Handle(ctx context.Context, record slog.Record) error {
	if record.Level >= slog.LevelWarn {
		os.Exit(1)
	}
	return h.Handler.Handle(ctx, record)
}

// TestMain makes the test binary a plugin for the tests of signals.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_PLUGIN") == "" {
		os.Exit(m.Run())
	}
	plugin := guard(func(context.Context, *Event) (Answer, error) {
		log.Print("nobody reads this")
		return Allow(), nil
	})
	// A plugin that waits out the limit on leaving warns of that, and so exits with 1 here.
	slog.SetDefault(slog.New(exitOnWarning{slog.NewTextHandler(os.Stderr, nil)}))
	if err := plugin.Run(); err != nil {
		log.Fatal(err)
	}
}

func TestSignalsEndAPluginWithZeroAndAClosedLogDoesNot(t *testing.T) {
	for name, c := range map[string]struct {
		dataDir string
		stop    func(*peer, *os.Process) error
	}{
		"launched": {"data", func(_ *peer, plugin *os.Process) error {
			return plugin.Signal(syscall.SIGTERM)
		}},
		"two signals": {"", func(peer *peer, plugin *os.Process) error {
			equal(t, plugin.Signal(syscall.SIGINT), nil)
			peer.expectLeaving()
			return plugin.Signal(syscall.SIGTERM)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			broker := newBroker(t)
			plugin := exec.CommandContext(t.Context(), must(os.Executable()))
			plugin.Env = []string{
				"RUN_AS_PLUGIN=1",
				"HOOKWIRE_ADDRESS=" + broker.address,
				"HOOKWIRE_DATA_DIR=" + c.dataDir,
				"GORACE=atexit_sleep_ms=0",
			}
			stderr := must(plugin.StderrPipe())
			equal(t, plugin.Start(), nil)
			equal(t, stderr.Close(), nil)

			peer := <-broker.peers
			peer.welcome(wire.Leaving)
			peer.call(1, "a")
			peer.expect(1, allow)
			equal(t, c.stop(peer, plugin.Process), nil)
			peer.expectEnd()
			equal(t, plugin.Wait(), nil)
		})
	}
}
