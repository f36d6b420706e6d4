package observer

// This file answers the items of a Queue, and keeps each session in order across a retry. The
// methods from stopSession on need q.mu to be held.

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

// The bounds of the pause before a handler is run again for a broker that cannot retry.
const (
	minOwnPause = time.Second
	maxOwnPause = time.Hour
)

// deferral gives an item back to the broker, to keep its session in order.
var deferral = Settlement{Outcome: Retry, Message: "an earlier event of its session waits for a retry"}

// admit reports whether an item may be handled now, and defers it otherwise.
func (q *Queue) admit(item *Item) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if item.Resumes {
		q.stopped.delete(item.session())
	}
	_, isStopped := q.stopped.get(item.session())
	if isStopped {
		q.sender.Reply(deferral.reply(item.DeliveryID))
	}
	return !isStopped
}

func (q *Queue) answerWhenSettled(item *Item, pending *Pending) {
	// The entry comes first, because the watcher may run at once.
	q.mu.Lock()
	q.unsettled[item] = func() {}
	q.mu.Unlock()
	unwatch := pending.Watch(func(settlement Settlement) { q.answer(item, settlement) })

	q.mu.Lock()
	defer q.mu.Unlock()
	if _, isHeld := q.unsettled[item]; !isHeld || q.ctx.Err() != nil {
		unwatch()
		return
	}
	q.unsettled[item] = unwatch
	if _, isStopped := q.stopped.get(item.session()); isStopped {
		// The hold of an earlier event has asked for a retry while this handler ran.
		q.giveBack(item)
	} else if q.features.Holding && pending.isAwaitingLaterEvent() {
		q.sender.Reply(&pb.Reply{DeliveryId: item.DeliveryID, Holding: true})
	}
}

// answer replies to a settled item, unless the item has been given back meanwhile.
func (q *Queue) answer(item *Item, settlement Settlement) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if _, ok := q.unsettled[item]; !ok || q.ctx.Err() != nil {
		return
	}
	delete(q.unsettled, item)

	switch {
	case settlement.Outcome == Acknowledged && q.features.Batches:
		q.sender.Acknowledge(item.DeliveryID, q.waiting > 0 || len(q.unsettled) > 0)
	case !settlement.IsRetry():
		q.sender.Reply(settlement.reply(item.DeliveryID))
	case q.features.Retry:
		q.sender.Reply(settlement.reply(item.DeliveryID))
		q.stopSession(item)
	default:
		q.putBack(item, settlement)
	}
}

// stopSession defers what follows a retried item in its session. That includes the held events,
// since the broker repeats nothing until it has them, and their holds may wait for more events.
func (q *Queue) stopSession(retried *Item) {
	q.stopped.set(retried.session(), struct{}{})
	var later []*Item
	for item := range q.unsettled {
		if item.session() == retried.session() && item.DeliveryID > retried.DeliveryID {
			later = append(later, item)
		}
	}
	slices.SortFunc(later, byDeliveryID)
	for _, item := range later {
		q.giveBack(item)
	}
}

// giveBack defers a held event. Its holds stay in force, and will answer its next delivery.
func (q *Queue) giveBack(item *Item) {
	q.forget(item)
	q.sender.Reply(deferral.reply(item.DeliveryID))
}

func (q *Queue) forget(item *Item) {
	q.unsettled[item]()
	delete(q.unsettled, item)
}

// putBack has an item handled again here, for a broker that would take a request for a retry as an
// acknowledgement.
func (q *Queue) putBack(item *Item, settlement Settlement) {
	pause := min(max(settlement.After, minOwnPause), maxOwnPause)
	slog.Warn("trying an event again", "id", item.Key.ID, "in", pause, "error", settlement.Message)
	again := *item
	again.notBefore = time.Now().Add(pause)

	line := q.shared.lineOf(item.Key)
	index, _ := slices.BinarySearchFunc(q.lines[line], item, byDeliveryID)
	q.insert(line, index, &again)
}

func byDeliveryID(a, b *Item) int {
	return cmp.Compare(a.DeliveryID, b.DeliveryID)
}
