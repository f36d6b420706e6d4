package hookwire

import (
	"time"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

// Verdict says whether the host may go on. The empty Verdict is that of a plugin or a rule that
// failed, or one that this SDK does not know.
type Verdict string

// The verdicts.
const (
	VerdictAllow Verdict = "allow"
	VerdictAsk   Verdict = "ask"
	VerdictBlock Verdict = "block"
)

var verdicts = map[pb.Verdict]Verdict{
	pb.Verdict_VERDICT_ALLOW: VerdictAllow,
	pb.Verdict_VERDICT_ASK:   VerdictAsk,
	pb.Verdict_VERDICT_BLOCK: VerdictBlock,
}

func (v Verdict) toWire() pb.Verdict {
	for number, verdict := range verdicts {
		if verdict == v {
			return number
		}
	}
	return pb.Verdict_VERDICT_UNSPECIFIED
}

// Decision is the outcome that the host applied to an event, as an observer sees it. The event's
// payload holds the final value.
type Decision struct {
	Verdict Verdict
	// Message is the reason for a block or an ask.
	Message string
	// Cause is "policy" if a plugin chose the block or the ask, and "failure" if the failure
	// policy did.
	Cause string
	// Context is what the plugins added to the model's context.
	Context string
	// DecidedBy is the plugin that gave the verdict, and Rule is the rule that it named.
	DecidedBy, Rule string
	// Steps are the calls to plugins, in the order in which they ended.
	Steps []Step
	// Original is the value that a transform replaced. It is null unless the observer is
	// configured with `originals`.
	Original Value
}

// Step is one plugin's part in a [Decision].
type Step struct {
	Plugin  string
	Verdict Verdict
	// Changed says that the plugin replaced the value.
	Changed bool
	// Failure is the reason code of a failure, such as "timeout".
	Failure  string
	Duration time.Duration
	// Bypassed says that an operator had bypassed the plugin, which was therefore not asked.
	Bypassed    bool
	Rule        string
	ShadowRules []ShadowRule
}

// ShadowRule is a rule that is only being tried, with what it would have said.
type ShadowRule struct {
	Rule    string
	Verdict Verdict
}

func newDecision(decision *pb.Decision) *Decision {
	if decision == nil {
		return nil
	}
	var steps []Step
	for _, step := range decision.Steps {
		steps = append(steps, Step{
			Plugin:      step.Plugin,
			Verdict:     verdicts[step.Verdict],
			Changed:     step.Changed,
			Failure:     step.Failure,
			Duration:    time.Duration(step.DurationMicros) * time.Microsecond,
			Bypassed:    step.Bypassed,
			Rule:        step.Rule,
			ShadowRules: newShadowRules(step.ShadowRules),
		})
	}
	return &Decision{
		Verdict:   verdicts[decision.Verdict],
		Message:   decision.Message,
		Cause:     decision.Cause,
		Context:   decision.GetContext(),
		DecidedBy: decision.DecidedBy,
		Rule:      decision.Rule,
		Steps:     steps,
		Original:  Value{decision.Original},
	}
}

func newShadowRules(rules []*pb.ShadowRule) []ShadowRule {
	var converted []ShadowRule
	for _, rule := range rules {
		converted = append(converted, ShadowRule{Rule: rule.Rule, Verdict: verdicts[rule.Verdict]})
	}
	return converted
}
