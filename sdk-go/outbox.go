package hookwire

import (
	"context"
	"time"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

const (
	// maxQueuedFrames is how many frames may wait for the connection before their senders wait.
	maxQueuedFrames = 4096
	// A range of acknowledgements is sent once it has this many, so that the broker can refill the
	// window while a backlog is being handled.
	maxRangeLength = 256
	// A range is also sent at this age, so that a slow handler's work is not taken for undone.
	maxRangeAge = 2 * time.Millisecond
)

// outgoing is a frame, or else an acknowledgement that may be joined with others.
type outgoing struct {
	frame          *pb.PluginFrame
	acknowledgedID uint64
	// hasMore says that the next acknowledgement is likely to follow soon.
	hasMore bool
	// isEnd marks the end of a drained stream.
	isEnd bool
}

// outbox queues the frames of one stream, since gRPC allows only one sender at a time. Whatever is
// queued after the stream has ended is dropped, and the broker then applies its own rules to each
// unanswered delivery.
type outbox struct {
	// ctx ends with the stream, or when sendAll returns.
	ctx   context.Context
	close context.CancelFunc
	queue chan outgoing
}

func newOutbox(ctx context.Context) *outbox {
	ctx, cancel := context.WithCancel(ctx)
	return &outbox{ctx: ctx, close: cancel, queue: make(chan outgoing, maxQueuedFrames)}
}

// Reply implements observer.Sender.
func (o *outbox) Reply(reply *pb.Reply) {
	o.put(outgoing{frame: replyFrame(reply)})
}

// Acknowledge implements observer.Sender.
func (o *outbox) Acknowledge(deliveryID uint64, hasMore bool) {
	o.put(outgoing{acknowledgedID: deliveryID, hasMore: hasMore})
}

// answer queues the reply to a call, unless the call's context ends while the queue is full.
func (o *outbox) answer(call context.Context, reply *pb.Reply) {
	select {
	case o.queue <- outgoing{frame: replyFrame(reply)}:
	case <-call.Done():
	}
}

func (o *outbox) health(health *pb.Health) {
	o.put(outgoing{frame: &pb.PluginFrame{Frame: &pb.PluginFrame_Health{Health: health}}})
}

// end makes [outbox.sendAll] return, once it has sent all that is queued.
func (o *outbox) end() {
	o.put(outgoing{isEnd: true})
}

func (o *outbox) put(item outgoing) {
	select {
	case o.queue <- item:
	case <-o.ctx.Done():
	}
}

// sendAll sends each frame until [outbox.end], a failure to send, or the end of the stream.
func (o *outbox) sendAll(send func(*pb.PluginFrame) error) error {
	// Whoever waits for room may hold a lock that the stream needs in order to notice its end.
	defer o.close()
	unsent := acknowledgements{send: send}
	for {
		var err error
		select {
		case <-o.ctx.Done():
			return context.Cause(o.ctx)
		case <-unsent.due:
			err = unsent.flush()
		case item := <-o.queue:
			switch {
			case item.isEnd:
				return unsent.flush()
			case item.frame != nil:
				err = send(item.frame)
			default:
				err = unsent.add(item.acknowledgedID, item.hasMore || len(o.queue) > 0)
			}
		}
		if err != nil {
			return err
		}
	}
}

// acknowledgements joins the acknowledgements of consecutive deliveries into one reply.
type acknowledgements struct {
	send            func(*pb.PluginFrame) error
	firstID, lastID uint64
	// due is nil while there are none.
	due <-chan time.Time
}

func (a *acknowledgements) add(deliveryID uint64, hasMore bool) error {
	// A range cannot start at zero, which stands for no range, nor wrap around.
	follows := a.firstID != 0 && deliveryID > a.lastID && deliveryID-a.lastID == 1
	if !follows {
		if err := a.flush(); err != nil {
			return err
		}
	}
	if a.due == nil {
		a.firstID, a.due = deliveryID, time.After(maxRangeAge)
	}
	a.lastID = deliveryID
	if hasMore && a.lastID-a.firstID+1 < maxRangeLength {
		return nil
	}
	return a.flush()
}

func (a *acknowledgements) flush() error {
	if a.due == nil {
		return nil
	}
	a.due = nil
	reply := &pb.Reply{DeliveryId: a.lastID, Outcome: pb.Outcome_OUTCOME_ALLOW}
	if a.firstID < a.lastID {
		reply.AcknowledgesFrom = a.firstID
	}
	return a.send(replyFrame(reply))
}

func replyFrame(reply *pb.Reply) *pb.PluginFrame {
	return &pb.PluginFrame{Frame: &pb.PluginFrame_Reply{Reply: reply}}
}
