package hookwire

import (
	"time"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/observer"
)

// Event is one firing of one hook: an envelope and a payload. Each hook's own type, such as
// [PreToolCall], embeds an Event and adds the payload's known fields. Any of the ids may be empty.
type Event struct {
	// ID is the same each time that the event is delivered.
	ID string
	// Hook is a name from the catalogue, such as "pre_tool_call". An invocation has none.
	Hook string
	// Profile is the name of the profile that owns the event.
	Profile string
	// SessionID is unique only within a profile, so key your state by both.
	SessionID string
	TurnID    string
	// CallID is the id of a tool call.
	CallID string
	// ParentSessionID is, for a subagent, the session that started it.
	ParentSessionID string
	// Tool is the tool's name, on the hooks that have one.
	Tool string
	// Time is when the hook fired, by the source's clock. It is zero if the source did not say.
	Time   time.Time
	Source Source

	// Payload has every field as it came, including those that this SDK does not know.
	Payload Object
	// OmittedFields were removed to make an observed event fit its frame.
	OmittedFields []string

	// Synthetic says that the broker made the event, because the host left a turn or a session
	// open. CloseReason is then a reason code, such as "source_lost".
	Synthetic   bool
	CloseReason string
	// Late says that the event came after its turn was closed.
	Late bool
	// Decision is set on an observed event that somebody decided.
	Decision *Decision
	// CallbackDepth is how many callbacks, each within the one before, have led to the event.
	CallbackDepth int
	// Call is the zero Call on an observed event.
	Call Call

	settings *Profile
	wire     *pb.Event
	// pending is set only on an observed event.
	pending *observer.Pending
}

// Source is the process that fired an event.
type Source struct {
	// ID is unique to the process, and lasts across its reconnects.
	ID string
	// Cwd is the process's working directory.
	Cwd string
	// Labels are other facts, such as "pid" or "kanban_task".
	Labels map[string]string
}

// Call says what an [Answer] may do. Using a power that the call lacks is a failure. The call's
// deadline is that of the handler's context.
type Call struct {
	MayBlock, MayAsk, MayTransform, MayAddContext bool
	// Field is the payload field that is judged or transformed, such as "args".
	Field string
	// DryRun says that the event is not real, so a guard must not count or remember it.
	DryRun bool
	// Explain says that an operator wants the facts of [Answer.WithFact].
	Explain bool
}

func newEvent(event *pb.Event, call *pb.Call, settings *Profile) *Event {
	var fired time.Time
	if nanoseconds := event.GetTimeUnixNano(); nanoseconds != 0 {
		fired = time.Unix(0, nanoseconds)
	}
	source := event.GetSource()
	return &Event{
		ID:              event.GetId(),
		Hook:            event.GetHook(),
		Profile:         event.GetProfile(),
		SessionID:       event.GetSessionId(),
		TurnID:          event.GetTurnId(),
		CallID:          event.GetCallId(),
		ParentSessionID: event.GetParentSessionId(),
		Tool:            event.GetTool(),
		Time:            fired,
		Source:          Source{ID: source.GetId(), Cwd: source.GetCwd(), Labels: source.GetLabels()},
		Payload:         payloadOf(event.GetPayload()),
		OmittedFields:   event.GetOmittedFields(),
		Synthetic:       event.GetSynthetic(),
		CloseReason:     event.GetCloseReason(),
		Late:            event.GetLate(),
		Decision:        newDecision(event.GetDecision()),
		CallbackDepth:   int(event.GetCallbackDepth()),
		Call: Call{
			MayBlock:      call.GetMayBlock(),
			MayAsk:        call.GetMayAsk(),
			MayTransform:  call.GetMayTransform(),
			MayAddContext: call.GetMayAddContext(),
			Field:         call.GetField(),
			DryRun:        call.GetDryRun(),
			Explain:       call.GetExplain(),
		},
		settings: settings,
		wire:     event,
	}
}

// Settings returns what the plugin knows of the event's profile.
func (e *Event) Settings() *Profile {
	return e.settings
}

func (e *Event) envelope() *Event {
	return e
}

// Gap stands where observed events are missing.
type Gap struct {
	// ID is the same each time that the gap is delivered.
	ID      string
	Profile string
	// Reason is a reason code, such as "queue_full" or "broker_restart".
	Reason string
	// Count is how many events are missing. It is nil if that is unknown, and they may then be none.
	Count *uint64

	settings *Profile
}

func newGap(gap *pb.Gap, settings *Profile) *Gap {
	return &Gap{ID: gap.Id, Profile: gap.Profile, Reason: gap.Reason, Count: gap.Count, settings: settings}
}

// Settings returns what the plugin knows of the profile whose events are missing.
func (g *Gap) Settings() *Profile {
	return g.settings
}
