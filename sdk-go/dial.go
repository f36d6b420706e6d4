package hookwire

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"hookwire.invalid/hookwire/internal/endpoint"
	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

const (
	// A launched plugin's token dies with its broker, so it is no use to wait long for another.
	giveUpAfter = 10 * time.Second
	// closeTimeout is how long the broker may take to read the last replies of a drained stream.
	closeTimeout = 10 * time.Second

	firstPause = 15 * time.Millisecond
	// longestPause is short, so that a long outage does not delay the recovery.
	longestPause = 480 * time.Millisecond
)

// dialer keeps the lanes of a plugin attached to its broker. Each lane has its own connection, so
// that a stalled observer cannot hold up a decision.
type dialer struct {
	process *process
	broker  *endpoint.Broker
	life    lifetime
	// openInvocations starts the lane for invocations. Only its first call counts.
	openInvocations func()
}

// dial serves the broker until every lane has ended, or one has failed.
func (p *Plugin) dial(life lifetime, broker *endpoint.Broker) error {
	running, stop := context.WithCancel(life.running)
	defer stop()
	life.running = running

	// An older broker would take the lane for invocations for one that carries hooks, so that lane
	// waits for a Welcome that names the feature.
	knowsInvocations := make(chan struct{})
	d := &dialer{
		process:         newProcess(p, broker.CallBack),
		broker:          broker,
		life:            life,
		openInvocations: sync.OnceFunc(func() { close(knowsInvocations) }),
	}

	ended := make(chan error)
	lanes := 0
	open := func(lane pb.Lane) {
		lanes++
		go func() { ended <- d.keepAttached(lane) }()
	}
	if len(p.deciders) > 0 && len(p.observers) > 0 {
		open(pb.Lane_LANE_DECISIONS)
		open(pb.Lane_LANE_OBSERVER)
	} else {
		open(pb.Lane_LANE_UNSPECIFIED)
	}

	var failure error
	for invocations := knowsInvocations; lanes > 0; {
		select {
		case <-invocations:
			invocations = nil
			if len(p.invokers) > 0 {
				open(pb.Lane_LANE_INVOCATIONS)
			}
		case err := <-ended:
			lanes--
			if err != nil && failure == nil {
				failure = fmt.Errorf("cannot attach to the broker: %s", status.Convert(err).Message())
				stop()
			}
		}
	}
	return failure
}

// keepAttached opens a new stream whenever one ends, until there is no broker to wait for.
func (d *dialer) keepAttached(lane pb.Lane) error {
	pause := firstPause
	lastAttached := time.Now()
	isOutageLogged := false

	for !d.isStopping() {
		wasWelcomed, err := d.attach(lane)
		code := status.Code(err)
		switch {
		case d.isStopping(), err == nil && d.life.isLaunched:
			return nil
		case code == codes.Unauthenticated, code == codes.InvalidArgument:
			// The broker has rejected the token or the Hello, which no retry can change.
			return err
		case wasWelcomed && code != codes.ResourceExhausted:
			pause, lastAttached, isOutageLogged = firstPause, time.Now(), false
			if err != nil {
				slog.Info("lost a stream to the broker", "error", status.Convert(err).Message())
			}
		case code == codes.ResourceExhausted:
			// The broker is there, and has no room for this stream, so the pauses keep growing.
			lastAttached = time.Now()
		case d.life.isLaunched && time.Since(lastAttached) > giveUpAfter:
			return err
		}

		// An outage is logged once, and not if the first new attempt ends it.
		if pause > firstPause && !isOutageLogged {
			slog.Warn("waiting for the broker", "error", status.Convert(err).Message())
			isOutageLogged = true
		}
		select {
		case <-time.After(pause):
		case <-d.life.leaving.Done():
		}
		pause = min(2*pause, longestPause)
	}
	return nil
}

func (d *dialer) isStopping() bool {
	return d.life.leaving.Err() != nil || d.life.running.Err() != nil
}

// attach serves one stream on a new connection. The error is nil if the stream was drained.
func (d *dialer) attach(lane pb.Lane) (wasWelcomed bool, err error) {
	connection, err := d.broker.Connect()
	if err != nil {
		return false, err
	}
	defer connection.Close()

	s := newStream(d.life, lane, d.process)
	defer s.end(errStreamEnded)
	s.onInvocations = d.openInvocations

	broker, err := pb.NewPluginServiceClient(connection).Attach(d.broker.Authorize(s.ctx))
	if err != nil {
		return false, err
	}
	if err := s.run(broker); err != nil {
		return s.isWelcomed.Load(), err
	}

	// The broker ends its side once it has read the last replies. Closing the connection before
	// that could lose them.
	if err := broker.CloseSend(); err != nil {
		return true, err
	}
	select {
	case <-s.ctx.Done():
	case <-time.After(closeTimeout):
	}
	return true, nil
}
