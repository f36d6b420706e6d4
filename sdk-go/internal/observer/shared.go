package observer

import (
	"context"
	"log/slog"
	"sync"
)

// Key is the same each time that an item is delivered. Sources choose their events' ids, so an id
// alone would let one profile's event pass for a repeat of another's.
type Key struct {
	Profile, Source, ID string
	IsGap               bool
}

// Shared is the state that outlives each stream: what became of the latest items, and which lines
// have a handler running.
//
// A handler cannot be stopped when its stream ends. So the next stream waits for it, and then finds
// its item here if that comes again.
type Shared struct {
	hasLinePerProfile bool

	mu      sync.Mutex
	settled recent[Key, Settlement]
	// held has an entry for as long as the plugin holds the event.
	held  map[Key]*Pending
	locks map[string]*lineLock
}

// lineLock lets one handler of a line run at a time. Its channel serves the waiting streams in turn.
type lineLock struct {
	permit chan struct{}
	users  int
}

// NewShared returns the state of a process that has one line for all items, or one for each profile.
func NewShared(hasLinePerProfile bool) *Shared {
	return &Shared{
		hasLinePerProfile: hasLinePerProfile,
		held:              map[Key]*Pending{},
		locks:             map[string]*lineLock{},
	}
}

func (s *Shared) lineOf(key Key) string {
	if s.hasLinePerProfile {
		return key.Profile
	}
	return ""
}

// withLine runs work while no other handler of the line runs, unless ctx ends first.
func (s *Shared) withLine(ctx context.Context, line string, work func()) {
	s.mu.Lock()
	lock := s.locks[line]
	if lock == nil {
		lock = &lineLock{permit: make(chan struct{}, 1)}
		s.locks[line] = lock
	}
	lock.users++
	s.mu.Unlock()

	select {
	case lock.permit <- struct{}{}:
		if ctx.Err() == nil {
			work()
		}
		<-lock.permit
	case <-ctx.Done():
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if lock.users--; lock.users == 0 {
		delete(s.locks, line)
	}
}

// handleOnce runs an item's handler, unless the item is a repeat. A repeat gets the answer of its
// first delivery, and no sooner. An item that has to be retried is not remembered, and neither is
// one without an id.
func (s *Shared) handleOnce(ctx context.Context, key Key, handle Handler) *Pending {
	if pending := s.recall(key); pending != nil {
		return pending
	}
	pending := handle.Run(ctx)
	if key.ID != "" {
		s.mu.Lock()
		s.held[key] = pending
		s.mu.Unlock()
	}
	pending.Watch(func(settlement Settlement) { s.settle(key, settlement) })
	return pending
}

func (s *Shared) recall(key Key) *Pending {
	s.mu.Lock()
	defer s.mu.Unlock()
	if settlement, ok := s.settled.get(key); ok {
		return &Pending{settlement: settlement}
	}
	return s.held[key]
}

func (s *Shared) settle(key Key, settlement Settlement) {
	// The broker only counts a failure, so the log is the one place where its cause can show.
	if settlement.Outcome == Failed {
		slog.Error("failed to observe an event", "id", key.ID, "error", settlement.Message)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.held, key)
	if key.ID != "" && !settlement.IsRetry() {
		s.settled.set(key, settlement)
	}
}
