package hookwire

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"hookwire.invalid/hookwire/internal/endpoint"
)

// leaveTimeout is how long a plugin that is told to stop waits to be drained.
const leaveTimeout = 10 * time.Second

// Run is [Plugin.Serve] until SIGTERM or SIGINT. A second signal stops the plugin at once.
func (p *Plugin) Run() error {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT)
	defer signal.Stop(signals)
	// Go ends a process that writes to a closed standard error, as a log line does once the broker
	// has been killed. signal.Ignore would be inherited by the programs that a handler starts.
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	defer signal.Stop(brokenPipes)

	leaving, leave := context.WithCancel(context.Background())
	defer leave()
	life, stop := newLifetime(leaving)
	defer stop()
	go func() {
		for _, step := range []context.CancelFunc{leave, stop} {
			select {
			case <-signals:
				step()
			case <-life.running.Done():
				return
			}
		}
	}()
	return p.serve(life, os.Getenv)
}

// Serve serves the plugin as the environment says, until ctx ends.
//
//   - With HOOKWIRE_LISTEN, the plugin is a server that brokers dial.
//   - Otherwise the plugin dials HOOKWIRE_ADDRESS. If that broker launched the plugin, the plugin
//     ends with the broker. If not, the plugin keeps dialling unless its token is refused.
//
// When ctx ends, a launched plugin stops at once. Any other asks its brokers to drain it, and
// finishes what is in flight for up to 10 seconds. Serve then cancels the handlers that still run,
// and returns nil without waiting for them.
func (p *Plugin) Serve(ctx context.Context) error {
	life, stop := newLifetime(ctx)
	defer stop()
	return p.serve(life, os.Getenv)
}

// ServeListener is like [Plugin.Serve], for the brokers that dial listener, and reads no variable.
// Brokers must send the token, unless that is empty. A nil config means clear text. Off loopback
// the plugin needs TLS, and either a token or verified client certificates.
//
// ServeListener closes the listener.
func (p *Plugin) ServeListener(ctx context.Context, listener net.Listener, token string, config *tls.Config) error {
	life, stop := newLifetime(ctx)
	defer stop()
	return p.listen(life, listener, token, config)
}

// lifetime holds the two steps in which a plugin stops.
type lifetime struct {
	// leaving ends when the plugin is to take no new stream, and to have the open ones drained.
	leaving context.Context
	// running ends when the plugin is to drop everything.
	running context.Context
	// isLaunched says that a broker started the process, which therefore ends with that broker.
	isLaunched bool
}

// newLifetime returns a lifetime that leaves when ctx ends, and a function that stops it at once.
func newLifetime(ctx context.Context) (lifetime, context.CancelFunc) {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	leaving, leave := context.WithCancel(ctx)
	go func() {
		defer leave()
		select {
		case <-leaving.Done():
		case <-running.Done():
			return
		}
		select {
		case <-time.After(leaveTimeout):
			slog.Warn("stopping with work in flight, since the drain took too long", "limit", leaveTimeout)
			stop()
		case <-running.Done():
		}
	}()
	return lifetime{leaving: leaving, running: running}, stop
}

func (p *Plugin) serve(life lifetime, getenv func(string) string) error {
	listenAddress, brokerAddress := getenv("HOOKWIRE_LISTEN"), getenv("HOOKWIRE_ADDRESS")
	if listenAddress == "" && brokerAddress == "" {
		return errors.New("HOOKWIRE_ADDRESS is not set; list the plugin in hookwire.yaml, " +
			"and `hookwire serve` starts it")
	}
	credentials, err := endpoint.ReadCredentials(getenv)
	if err != nil {
		return err
	}
	// The broker sets this variable for every plugin that it launches. It signals such a plugin
	// only when the time for a drain is over.
	if getenv("HOOKWIRE_DATA_DIR") != "" {
		life.isLaunched, life.running = true, life.leaving
	}

	if listenAddress != "" {
		listener, err := net.Listen("tcp", listenAddress)
		if err != nil {
			return fmt.Errorf("HOOKWIRE_LISTEN=%s: %w", listenAddress, err)
		}
		return p.listen(life, listener, credentials.Token, credentials.ServerTLS())
	}

	broker, err := endpoint.NewBroker(brokerAddress, credentials)
	if err != nil {
		return err
	}
	return p.dial(life, broker)
}
