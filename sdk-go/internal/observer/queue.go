// Package observer runs the handlers of observed events and gaps in order, and makes their replies.
//
// Both are called items. Items wait in lines, and one handler of each line runs at a time. An item
// is acknowledged only after its handler and its holds have all said so.
package observer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

// maxWaiting is twice the most that a stream may have in flight.
const maxWaiting = 8192

// ErrOverrun says that the broker has ignored the plugin's limit on deliveries in flight.
var ErrOverrun = errors.New("the broker has sent more events than the plugin has room for")

// Item is one delivery of an observed event or a gap.
type Item struct {
	// DeliveryID grows in the order in which the broker sends its deliveries.
	DeliveryID uint64
	Key        Key
	SessionID  string
	// Resumes marks the first delivery of a session after a retry.
	Resumes bool
	Handle  Handler

	// notBefore is set on an item that has been put back for a retry.
	notBefore time.Time
}

type session struct {
	profile, id string
}

func (i *Item) session() session {
	return session{i.Key.Profile, i.SessionID}
}

// Features says what the broker can do.
type Features struct {
	Retry, Batches, Holding bool
}

// Sender takes the replies of a stream.
type Sender interface {
	Reply(*pb.Reply)
	// Acknowledge takes an acknowledgement that may be joined with those of the next deliveries.
	Acknowledge(deliveryID uint64, hasMore bool)
}

// Queue holds the unanswered items of one stream.
type Queue struct {
	ctx    context.Context
	shared *Shared
	sender Sender

	mu       sync.Mutex
	features Features
	// lines has the waiting items of each line that has a worker, and waiting counts them.
	lines   map[string][]*Item
	waiting int
	// idle is signalled when the last worker ends.
	idle sync.Cond
	// unsettled has the items whose handlers have returned, and whose replies wait for holds. Each
	// has the function that stops watching its holds.
	unsettled map[*Item]func()
	// stopped has the sessions whose items are deferred, until the broker resumes them. That an item
	// comes a second time proves nothing, since a durable queue may hold it twice after a crash.
	stopped recent[session, struct{}]
}

// NewQueue returns the queue of a stream that ends with ctx.
func NewQueue(ctx context.Context, shared *Shared, sender Sender) *Queue {
	q := &Queue{ctx: ctx, shared: shared, sender: sender, lines: map[string][]*Item{}, unsettled: map[*Item]func(){}}
	q.idle.L = &q.mu
	// A hold may outlive many streams, and must keep none of them in memory.
	context.AfterFunc(ctx, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		for item := range q.unsettled {
			q.forget(item)
		}
	})
	return q
}

// SetFeatures applies a Welcome.
func (q *Queue) SetFeatures(features Features) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.features = features
}

// Push adds an item to the end of its line.
func (q *Queue) Push(item *Item) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting >= maxWaiting {
		return ErrOverrun
	}
	line := q.shared.lineOf(item.Key)
	q.insert(line, len(q.lines[line]), item)
	return nil
}

// Cancel forgets an item that the broker has given to another sidecar, unless it is being handled.
func (q *Queue) Cancel(deliveryID uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for line, items := range q.lines {
		q.lines[line] = slices.DeleteFunc(items, func(item *Item) bool { return item.DeliveryID == deliveryID })
		q.waiting -= len(items) - len(q.lines[line])
	}
	for item := range q.unsettled {
		if item.DeliveryID == deliveryID {
			q.forget(item)
		}
	}
}

// Finish waits until every handler has returned, and then runs last, unless the stream has ended.
// Events may still be held.
func (q *Queue) Finish(last func()) {
	q.mu.Lock()
	for len(q.lines) > 0 {
		q.idle.Wait()
	}
	q.mu.Unlock()
	// Another broker's stream may have a handler running.
	q.shared.withLine(q.ctx, "", last)
}

// insert adds an item to a line, and starts the line's worker if it has none. q.mu must be held.
func (q *Queue) insert(line string, index int, item *Item) {
	items, hasWorker := q.lines[line]
	q.lines[line] = slices.Insert(items, index, item)
	q.waiting++
	if !hasWorker {
		go q.work(line)
	}
}

func (q *Queue) work(line string) {
	for item := q.next(line); item != nil; item = q.next(line) {
		if pause := time.Until(item.notBefore); pause > 0 {
			select {
			case <-time.After(pause):
			case <-q.ctx.Done():
			}
		}
		q.shared.withLine(q.ctx, line, func() {
			if q.admit(item) {
				q.answerWhenSettled(item, q.shared.handleOnce(q.ctx, item.Key, item.Handle))
			}
		})
	}
}

// next takes a line's first item. If there is none, the line's worker must end.
func (q *Queue) next(line string) *Item {
	q.mu.Lock()
	defer q.mu.Unlock()
	items := q.lines[line]
	if len(items) == 0 {
		delete(q.lines, line)
		q.idle.Broadcast()
		return nil
	}
	item := items[0]
	items[0] = nil // The slice's array must not keep the payload in memory.
	q.lines[line] = items[1:]
	q.waiting--
	return item
}
