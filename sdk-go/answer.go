package hookwire

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/jsontext"
	"hookwire.invalid/hookwire/internal/wire"
)

// Answer is what a deciding handler says about a call. Start with [Allow], [Block], [Ask], [Replace]
// or [AddContext]. Each method returns a changed copy.
//
// The zero Answer is the one to return beside an error. Without an error it fails the call too, so
// that a forgotten branch allows nothing.
type Answer struct {
	outcome     pb.Outcome
	message     string
	value       []byte
	context     []string
	rule        string
	shadowRules []*pb.ShadowRule
	facts       map[string]string
	// err is the first failure to encode a value or a fact.
	err error
}

// Allow lets the host go on.
func Allow() Answer {
	return Answer{outcome: pb.Outcome_OUTCOME_ALLOW}
}

// Block stops the host from going on. The model reads the message, which is cut to 16 KiB.
func Block(message string) Answer {
	return Answer{outcome: pb.Outcome_OUTCOME_BLOCK, message: message}
}

// Ask lets the host go on only if a human agrees. The human reads the message.
func Ask(message string) Answer {
	return Answer{outcome: pb.Outcome_OUTCOME_ASK, message: message}
}

// Replace is short for Allow().WithValue(value).
func Replace(value any) Answer {
	return Allow().WithValue(value)
}

// AddContext is short for Allow().WithAddedContext(pieces...).
func AddContext(pieces ...string) Answer {
	return Allow().WithAddedContext(pieces...)
}

// WithValue also replaces the hook's whole transformable field, with a value of the same JSON type.
// The value is encoded at once, as by json.Marshal. If that is impossible, the call fails.
func (a Answer) WithValue(value any) Answer {
	text, err := jsontext.Encode(value)
	a.value, a.err = text, cmp.Or(a.err, err)
	return a
}

// WithAddedContext also adds text to the model's context. A host limits each piece by itself.
func (a Answer) WithAddedContext(pieces ...string) Answer {
	a.context = slices.Clip(a.context)
	for _, piece := range pieces {
		a.context = append(a.context, wire.Text(piece))
	}
	return a
}

// WithRule names the rule that gave this block or ask, for logs, metrics and traces. Put nothing
// from the payload in the name.
func (a Answer) WithRule(name string) Answer {
	a.rule = name
	return a
}

// WithShadowRule records what a rule that is only being tried would have said. The empty verdict
// means that the rule could not be evaluated.
func (a Answer) WithShadowRule(name string, verdict Verdict) Answer {
	rule := &pb.ShadowRule{Rule: wire.Text(name), Verdict: verdict.toWire()}
	a.shadowRules = append(slices.Clip(a.shadowRules), rule)
	return a
}

// WithFact adds something that the plugin knew, for `hookwire emit --explain`. Facts are wanted
// only if the call has [Call.Explain]. A value of over 16 KiB is cut, and then shown as a string.
func (a Answer) WithFact(name string, value any) Answer {
	text, err := jsontext.Encode(value)
	if len(text) > wire.MaxMessageBytes {
		text, err = jsontext.Encode(wire.Message(string(text)))
	}
	facts := map[string]string{}
	maps.Copy(facts, a.facts)
	facts[wire.Text(name)] = wire.Text(string(text))
	a.facts, a.err = facts, cmp.Or(a.err, err)
	return a
}

// reply returns the answer as a reply of at most maxBytes.
func (a Answer) reply(maxBytes int) (*pb.Reply, error) {
	if a.err != nil {
		return nil, a.err
	}
	if a.outcome == pb.Outcome_OUTCOME_UNSPECIFIED {
		return nil, errors.New("its handler gave no answer; return hookwire.Allow() to let the host go on")
	}

	reply := &pb.Reply{
		Outcome:     a.outcome,
		Message:     wire.Message(a.message),
		Value:       a.value,
		Rule:        wire.Text(a.rule),
		ShadowRules: a.shadowRules,
		Facts:       a.facts,
	}
	if len(a.context) > 0 {
		reply.Context = new(strings.Join(a.context, "\n\n"))
	}
	if len(a.context) > 1 {
		for _, piece := range a.context {
			reply.ContextPieces = append(reply.ContextPieces, uint32(len(piece)))
		}
	}

	// The broker would end the stream, and with it every other call.
	if proto.Size(reply) > maxBytes {
		return nil, fmt.Errorf("its reply is over the broker's limit of %d bytes; send a smaller value", maxBytes)
	}
	return reply, nil
}
