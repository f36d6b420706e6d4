package hookwire

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"hookwire.invalid/hookwire/internal/endpoint"
	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/wire"
)

func TestEachLaneStatesTheHandlersAndInvocationsWaitForTheirFeature(t *testing.T) {
	plugin := guard(blockAll)
	Decide(plugin, func(context.Context, *PreVerify) (Answer, error) { return Allow(), nil })
	Observe(plugin, func(context.Context, *PostToolCall) error { return nil })
	plugin.Command("c", "A command.", func(context.Context, *CommandInvocation) (string, error) { return "", nil })
	plugin.Skill("s", "A skill.", "Text")
	plugin.MaxConcurrentCalls = 7

	broker, first, _ := attached(t, plugin)
	second := <-broker.peers
	first.welcome()
	second.welcome(wire.Invocations)
	third := <-broker.peers

	equal(t, third.hello.Lane, pb.Lane_LANE_INVOCATIONS)
	inFlight := map[pb.Lane]uint32{}
	for _, hello := range []*pb.Hello{first.hello, second.hello, third.hello} {
		inFlight[hello.Lane] = hello.MaxInFlight
		equal(t, hello.Instance, first.hello.Instance)
		equal(t, fmt.Sprint(hello.Handlers.Decides, hello.Handlers.Observes), "[* pre_verify] [post_tool_call]")
		equal(t, hello.Provisions.Commands[0].Name+hello.Provisions.Skills[0].Content, "cText")
	}
	equal(t, fmt.Sprint(inFlight), "map[LANE_DECISIONS:7 LANE_OBSERVER:1024 LANE_INVOCATIONS:7]")
}

func TestAPluginDialsAgainUntilItIsRefused(t *testing.T) {
	for _, refusal := range []codes.Code{codes.Unauthenticated, codes.InvalidArgument} {
		broker, peer, running := attached(t, guard(blockAll))
		peer.end(status.Error(codes.Unavailable, "stopping"))
		(<-broker.peers).end(status.Error(codes.ResourceExhausted, "no room"))
		peer = <-broker.peers
		peer.welcome()
		peer.drain()
		peer.expectEnd()
		peer.end(nil)
		(<-broker.peers).end(status.Error(refusal, "the last attempt"))
		failsWith(t, running.wait(), "cannot attach to the broker: the last attempt")
	}
}

func TestALaunchedPluginEndsWithItsDrain(t *testing.T) {
	broker := newBroker(t)
	running := serveWith(t, guard(blockAll), variables{"HOOKWIRE_ADDRESS": broker.address, "HOOKWIRE_DATA_DIR": "data"})
	peer := <-broker.peers
	peer.call(1, "a")
	peer.drain()
	peer.expect(1, block)
	peer.expectEnd()
	peer.end(nil)
	equal(t, running.wait(), nil)
}

func TestADrainHandlerOutlastsItsStream(t *testing.T) {
	broker := newBroker(t)
	plugin := guard(blockAll)
	saved := make(chan error, 1)
	plugin.OnDrain(func(ctx context.Context) error {
		// The stream's end would cancel the context well within this time.
		select {
		case <-ctx.Done():
		case <-time.After(200 * time.Millisecond):
		}
		saved <- ctx.Err()
		return nil
	})
	running := serveWith(t, plugin, variables{"HOOKWIRE_ADDRESS": broker.address, "HOOKWIRE_DATA_DIR": "data"})
	peer := <-broker.peers
	peer.drain()
	peer.end(nil)
	equal(t, running.wait(), nil)
	equal(t, <-saved, nil)
}

func TestThePausesGrowAndOnlyALaunchedPluginGivesUp(t *testing.T) {
	for _, isLaunched := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			started := time.Now()
			attempts := make(chan time.Duration, 1000)
			broker := must(endpoint.NewBroker("unix:unused", endpoint.Credentials{}))
			broker.Dial = func(context.Context) (net.Conn, error) {
				attempts <- time.Since(started)
				return nil, errors.New("nobody is there")
			}
			running := serveInBackground(t, func(life lifetime) error {
				life.isLaunched = isLaunched
				return New().dial(life, broker)
			})
			for _, milliseconds := range []int64{0, 15, 45, 105, 225, 465, 945, 1425} {
				equal(t, (<-attempts).Milliseconds(), milliseconds)
			}

			if isLaunched {
				failsWith(t, running.wait(), "nobody is there")
				equal(t, time.Since(started).Truncate(time.Second), giveUpAfter)
			} else {
				time.Sleep(time.Minute)
				running.leave()
				equal(t, running.wait(), nil)
			}
		})
	}
}

func TestAMistakeInTheEnvironmentIsNamed(t *testing.T) {
	const nowhere = "unix:unused"
	empty := writeFile(t, nil)
	for want, env := range map[string]variables{
		"HOOKWIRE_ADDRESS is not set":  {},
		"ftp://localhost is no":        {"HOOKWIRE_ADDRESS": "ftp://localhost"},
		"HOOKWIRE_LISTEN=no port":      {"HOOKWIRE_LISTEN": "no port"},
		"HOOKWIRE_TOKEN_FILE: open":    {"HOOKWIRE_ADDRESS": nowhere, "HOOKWIRE_TOKEN_FILE": empty + "-missing"},
		"characters that HTTP forbids": {"HOOKWIRE_ADDRESS": nowhere, "HOOKWIRE_TOKEN": "a\nb"},
		"the file has no certificate":  {"HOOKWIRE_ADDRESS": nowhere, "HOOKWIRE_TLS_CA": empty},
		"set both of":                  {"HOOKWIRE_ADDRESS": nowhere, "HOOKWIRE_TLS_KEY": empty},
		"CERT and HOOKWIRE_TLS_KEY: ":  {"HOOKWIRE_ADDRESS": nowhere, "HOOKWIRE_TLS_KEY": empty, "HOOKWIRE_TLS_CERT": empty},
	} {
		failsWith(t, serveWith(t, New(), env).wait(), want)
	}
}

func TestTheTokenComesFromItsVariableOrElseItsFile(t *testing.T) {
	file := writeFile(t, []byte("filed\n"))
	for variable, want := range map[string]string{"": "Bearer filed", "given": "Bearer given"} {
		broker := newBroker(t)
		serveWith(t, New(), variables{"HOOKWIRE_ADDRESS": broker.address, "HOOKWIRE_TOKEN": variable, "HOOKWIRE_TOKEN_FILE": file})
		equal(t, (<-broker.peers).token, want)
	}
}

func TestACallbackHasTheEnvelopeAndOnlyThePluginsToken(t *testing.T) {
	broker := newBroker(t)
	broker.callBack = func(ctx context.Context, callback *pb.Callback) (*pb.Completion, error) {
		equal(t, tokenOf(ctx), "Bearer token")
		equal(t, len(callback.Event.Payload), 0)
		equal(t, callback.Event.CallbackDepth, 2)
		return &pb.Completion{Failure: "not_granted", Message: callback.Event.Profile + string(callback.Arguments)}, nil
	}
	serveWith(t, guard(func(ctx context.Context, event *Event) (Answer, error) {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "for another server")
		refusal, _ := errors.AsType[*HostError](event.Host().Note(ctx, "Hi"))
		return Block(refusal.Code + " " + refusal.Message), nil
	}), variables{"HOOKWIRE_ADDRESS": broker.address, "HOOKWIRE_TOKEN": "token"})

	peer := <-broker.peers
	event := &pb.Event{Profile: "work", CallbackDepth: 2, Payload: map[string][]byte{"args": []byte("{}")}}
	peer.deliver(&pb.Delivery{Id: 1, Event: event, Call: &pb.Call{}})
	equal(t, peer.expect(1, block).Message, `not_granted work{"comment":"Hi","name":"note"}`)
}

func TestCancellingACallCancelsItsCallback(t *testing.T) {
	broker := newBroker(t)
	callbacks := make(chan context.Context)
	broker.callBack = func(ctx context.Context, _ *pb.Callback) (*pb.Completion, error) {
		callbacks <- ctx
		<-ctx.Done()
		return nil, ctx.Err()
	}
	results := make(chan error, 1)
	serveWith(t, guard(func(ctx context.Context, event *Event) (Answer, error) {
		results <- event.Host().Note(ctx, "Hi")
		return Allow(), nil
	}), variables{"HOOKWIRE_ADDRESS": broker.address})

	peer := <-broker.peers
	peer.call(1, "a")
	callback := <-callbacks
	peer.cancel(1)
	<-callback.Done()
	equal(t, <-results, context.Canceled)
}
