package hookwire

import (
	"maps"
	"sync"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

// report is what the plugin says of its health in one profile. The zero report says all is well.
type report struct {
	problem, warning string
	isBusy           bool
}

func (r report) health(profile string) *pb.Health {
	return &pb.Health{Profile: profile, Problem: r.problem, Warning: r.warning, Busy: r.isBusy}
}

// reports holds the reports of all profiles in which something is to be said.
type reports struct {
	mu        sync.Mutex
	byProfile map[string]report
	// changed is closed and replaced at each change.
	changed chan struct{}
}

func newReports() *reports {
	return &reports{byProfile: map[string]report{}, changed: make(chan struct{})}
}

func (r *reports) update(profile string, change func(*report)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	updated := r.byProfile[profile]
	change(&updated)
	switch updated {
	case r.byProfile[profile]:
		// A plugin may report after every event, so only a change reaches the broker.
		return
	case report{}:
		delete(r.byProfile, profile)
	default:
		r.byProfile[profile] = updated
	}
	close(r.changed)
	r.changed = make(chan struct{})
}

// snapshot returns the reports, and a channel that is closed when they are out of date.
func (r *reports) snapshot() (map[string]report, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.byProfile), r.changed
}

// reportHealth sends the reports after each Welcome and each change, until the stream ends.
func (s *stream) reportHealth() {
	var (
		// Both channels are nil until the first Welcome, before which nothing is reported.
		changed, leaving <-chan struct{}
		sent             map[string]report
	)
	for {
		select {
		case <-s.welcomes:
		case <-changed:
		case <-leaving:
		case <-s.ctx.Done():
			return
		}

		var current map[string]report
		current, changed = s.process.reports.snapshot()
		// A plugin that listens may serve another broker's profiles too.
		maps.DeleteFunc(current, func(profile string, _ report) bool { return !s.profiles.has(profile) })
		for profile := range sent {
			if _, ok := current[profile]; !ok {
				s.outbox.health(&pb.Health{Profile: profile})
			}
		}
		for profile, r := range current {
			s.outbox.health(r.health(profile))
		}
		sent = current

		canLeave := s.canLeave.Load()
		isLeaving := canLeave && s.life.leaving.Err() != nil
		leaving = nil
		if canLeave && !isLeaving {
			leaving = s.life.leaving.Done()
		}
		// The report for all profiles comes last, because it tells the broker that the plugin has
		// started.
		s.outbox.health(&pb.Health{Leaving: isLeaving})
	}
}
