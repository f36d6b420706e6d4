package hookwire

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/observer"
	"hookwire.invalid/hookwire/internal/wire"
)

// observedInFlight is how many observed events the broker may leave unanswered on a stream.
const observedInFlight = 1024

var (
	errStreamEnded = errors.New("the broker ended the stream")
	errStopped     = errors.New("the plugin is stopping")
)

// transport is either end of a gRPC stream, since the plugin may be the client or the server.
type transport interface {
	Send(*pb.PluginFrame) error
	Recv() (*pb.BrokerFrame, error)
}

// stream is one conversation with a broker. One goroutine reads its frames and starts the handlers,
// one reports health, and one sends. Each delivery is answered once, unless it is cancelled or the
// stream ends first.
type stream struct {
	process  *process
	lane     pb.Lane
	profiles *profileTable
	// onInvocations, if set, is called for each Welcome that names the feature "invocations".
	onInvocations func()

	// ctx ends with the stream, and is the parent of each handler's context.
	ctx  context.Context
	end  context.CancelCauseFunc
	life lifetime

	outbox   *outbox
	observed *observer.Queue
	// drained is closed once a drain has finished.
	drained chan struct{}
	// welcomes tells reportHealth of each Welcome.
	welcomes             chan struct{}
	isWelcomed, canLeave atomic.Bool

	// calls has the function that cancels each unanswered call, by its delivery's id.
	calls      sync.Map
	unanswered sync.WaitGroup

	// Only the reading goroutine uses these.
	maxReplyBytes int
	isDraining    bool
}

// newStream prepares a stream. The caller must call its end function.
func newStream(life lifetime, lane pb.Lane, process *process) *stream {
	ctx, end := context.WithCancelCause(life.running)
	outbox := newOutbox(ctx)
	s := &stream{
		process:       process,
		lane:          lane,
		profiles:      newProfileTable(process),
		ctx:           ctx,
		end:           end,
		life:          life,
		outbox:        outbox,
		observed:      observer.NewQueue(ctx, process.observed, outbox),
		drained:       make(chan struct{}),
		welcomes:      make(chan struct{}, 1),
		maxReplyBytes: wire.ReplyLimit(0),
	}
	// No Drain will come on a stream that cannot ask for one.
	forget := context.AfterFunc(life.leaving, func() {
		if !s.canLeave.Load() {
			end(errStopped)
		}
	})
	context.AfterFunc(ctx, func() { forget() })
	return s
}

// run serves the stream until it has been drained. Any other end is an error.
func (s *stream) run(broker transport) error {
	go func() { s.end(s.read(broker)) }()
	go s.reportHealth()

	err := broker.Send(&pb.PluginFrame{Frame: &pb.PluginFrame_Hello{Hello: s.hello()}})
	if err == nil {
		err = s.outbox.sendAll(broker.Send)
	}
	if errors.Is(err, io.EOF) {
		// When a client's Send gives EOF, it is Recv that gives the reason.
		<-s.ctx.Done()
		err = context.Cause(s.ctx)
	}
	select {
	case <-s.drained:
		return nil
	default:
		return err
	}
}

func (s *stream) hello() *pb.Hello {
	plugin := s.process.plugin
	hello := &pb.Hello{
		Instance:      s.process.instance,
		MaxInFlight:   observedInFlight,
		MaxFrameBytes: wire.MaxFrameBytes,
		Lane:          s.lane,
		Features:      []string{wire.GapReplies, wire.Health, wire.Retry, wire.Batches},
		Provisions:    plugin.provisions,
		Handlers:      plugin.handlers(),
	}
	if s.lane == pb.Lane_LANE_INVOCATIONS || (s.lane != pb.Lane_LANE_OBSERVER && len(plugin.deciders) > 0) {
		hello.MaxInFlight = uint32(cap(s.process.callPermits))
	}
	if plugin.provisions != nil {
		hello.Features = append(hello.Features, wire.Invocations)
	}
	return hello
}

// read handles each frame, and returns the reason for the stream's end.
func (s *stream) read(broker transport) error {
	for {
		frame, err := broker.Recv()
		if errors.Is(err, io.EOF) {
			// The broker ends a stream that has nothing left in flight, and does not know of the
			// drain handler, which may be saving the plugin's state.
			if s.isDraining {
				select {
				case <-s.drained:
				case <-s.ctx.Done():
				}
			}
			return errStreamEnded
		}
		if err != nil {
			return err
		}
		if err := s.handleFrame(frame); err != nil {
			return err
		}
	}
}

func (s *stream) handleFrame(frame *pb.BrokerFrame) error {
	switch {
	case frame.GetWelcome() != nil:
		s.handleWelcome(frame.GetWelcome())
	case frame.GetCancel() != nil:
		s.handleCancel(frame.GetCancel().DeliveryId)
	case s.isDraining:
		// The protocol allows no more work, and the drain does not wait for any.
	case frame.GetDelivery() != nil:
		return s.handleDelivery(frame.GetDelivery())
	case frame.GetGap() != nil:
		return s.handleGap(frame.GetGap())
	case frame.GetDrain() != nil:
		s.isDraining = true
		go s.drain()
	}
	return nil
}

func (s *stream) handleWelcome(welcome *pb.Welcome) {
	has := func(feature string) bool { return slices.Contains(welcome.Features, feature) }
	s.isWelcomed.Store(true)
	s.canLeave.Store(has(wire.Leaving) && !s.life.isLaunched)
	s.maxReplyBytes = wire.ReplyLimit(welcome.MaxFrameBytes)
	s.observed.SetFeatures(observer.Features{
		Retry:   has(wire.Retry),
		Batches: has(wire.Batches),
		Holding: has(wire.Holding),
	})
	if has(wire.Invocations) && s.onInvocations != nil {
		s.onInvocations()
	}

	// The handlers of profiles run first, so that the broker's first report has their problems.
	s.profiles.update(welcome.Profiles)
	select {
	case s.welcomes <- struct{}{}:
	default: // A report is due already.
	}
}

func (s *stream) handleDelivery(delivery *pb.Delivery) error {
	if delivery.Call != nil {
		s.startCall(delivery)
	} else if err := s.observe(delivery.Id, delivery.Event, delivery.Resumes); err != nil {
		return err
	}
	for i, event := range delivery.Following {
		if err := s.observe(delivery.Id+1+uint64(i), event, false); err != nil {
			return err
		}
	}
	return nil
}

func (s *stream) startCall(delivery *pb.Delivery) {
	ctx, cancel := context.WithCancel(s.ctx)
	settings := s.profiles.get(delivery.Event.GetProfile())
	maxBytes := s.maxReplyBytes

	s.calls.Store(delivery.Id, cancel)
	s.unanswered.Go(func() {
		defer cancel()
		defer s.calls.Delete(delivery.Id)
		if reply := s.process.call(ctx, delivery.Event, delivery.Call, settings, maxBytes); reply != nil {
			reply.DeliveryId = delivery.Id
			s.outbox.answer(ctx, reply)
		}
	})
}

func (s *stream) observe(deliveryID uint64, event *pb.Event, resumes bool) error {
	return s.observed.Push(&observer.Item{
		DeliveryID: deliveryID,
		Key:        observer.Key{Profile: event.GetProfile(), Source: event.GetSource().GetId(), ID: event.GetId()},
		SessionID:  event.GetSessionId(),
		Resumes:    resumes,
		Handle:     s.process.eventHandler(event, s.profiles.get(event.GetProfile())),
	})
}

func (s *stream) handleGap(gap *pb.Gap) error {
	// The broker counts gaps with the events that have no session.
	return s.observed.Push(&observer.Item{
		DeliveryID: gap.DeliveryId,
		Key:        observer.Key{Profile: gap.Profile, ID: gap.Id, IsGap: true},
		Resumes:    gap.Resumes,
		Handle:     s.process.gapHandler(gap, s.profiles.get(gap.Profile)),
	})
}

func (s *stream) handleCancel(deliveryID uint64) {
	if cancel, ok := s.calls.Load(deliveryID); ok {
		cancel.(context.CancelFunc)()
	} else {
		s.observed.Cancel(deliveryID)
	}
}

// drain finishes what is in flight, and then lets [stream.run] return.
func (s *stream) drain() {
	if s.lane == pb.Lane_LANE_OBSERVER || s.lane == pb.Lane_LANE_UNSPECIFIED {
		s.observed.Finish(func() {
			if settlement := s.process.drain(s.ctx); settlement.Outcome != observer.Acknowledged {
				slog.Error("failed to drain", "error", settlement.Message)
			}
		})
	}
	s.unanswered.Wait()
	s.outbox.end()
	close(s.drained)
}
