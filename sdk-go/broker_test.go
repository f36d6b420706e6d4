package hookwire

// This file holds the fake broker of the other tests. A test that uses it has gRPC on real sockets,
// and waits only for what must happen. The tests that concern time use pipe_test.go.

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/wire"
)

const (
	allow  = pb.Outcome_OUTCOME_ALLOW
	block  = pb.Outcome_OUTCOME_BLOCK
	failed = pb.Outcome_OUTCOME_ERROR
	retry  = pb.Outcome_OUTCOME_RETRY
)

// peer is the broker's end of one stream.
type peer struct {
	t     *testing.T
	hello *pb.Hello
	token string
	send  func(*pb.BrokerFrame) error
	recv  func() (*pb.PluginFrame, error)
	// end ends the stream with a status.
	end func(error)
}

func (p *peer) put(frame *pb.BrokerFrame) {
	p.t.Helper()
	if err := p.send(frame); err != nil {
		p.t.Fatalf("cannot send a frame: %v", err)
	}
}

func (p *peer) next() *pb.PluginFrame {
	p.t.Helper()
	frame, err := p.recv()
	if err != nil {
		p.t.Fatalf("got no frame: %v", err)
	}
	return frame
}

// welcome returns the reports for single profiles that come before the one for all.
func (p *peer) welcome(features ...string) []*pb.Health {
	p.t.Helper()
	return p.welcomeWith(&pb.Welcome{Features: features})
}

func (p *peer) welcomeWith(welcome *pb.Welcome) []*pb.Health {
	p.t.Helper()
	p.put(&pb.BrokerFrame{Frame: &pb.BrokerFrame_Welcome{Welcome: welcome}})
	reports, _ := p.health()
	return reports
}

func (p *peer) health() (byProfile []*pb.Health, forAll *pb.Health) {
	p.t.Helper()
	for {
		health := p.next().GetHealth()
		if health == nil {
			p.t.Fatal("got another frame, want a report of health")
		}
		if health.Profile == "" {
			return byProfile, health
		}
		byProfile = append(byProfile, health)
	}
}

func (p *peer) deliver(delivery *pb.Delivery) {
	p.t.Helper()
	p.put(&pb.BrokerFrame{Frame: &pb.BrokerFrame_Delivery{Delivery: delivery}})
}

// call and observe send an event whose id is name.
func (p *peer) call(id uint64, name string) {
	p.t.Helper()
	p.deliver(&pb.Delivery{Id: id, Event: eventNamed(name), Call: &pb.Call{MayBlock: true}})
}

func (p *peer) observe(id uint64, name string) {
	p.t.Helper()
	p.deliver(&pb.Delivery{Id: id, Event: eventNamed(name)})
}

func eventNamed(name string) *pb.Event {
	return &pb.Event{Id: name, Hook: "pre_tool_call", Profile: "work", SessionId: "session"}
}

func (p *peer) cancel(id uint64) {
	p.t.Helper()
	p.put(&pb.BrokerFrame{Frame: &pb.BrokerFrame_Cancel{Cancel: &pb.Cancel{DeliveryId: id}}})
}

func (p *peer) drain() {
	p.t.Helper()
	p.put(&pb.BrokerFrame{Frame: &pb.BrokerFrame_Drain{Drain: &pb.Drain{}}})
}

// expect checks the next reply, and skips any report before it.
func (p *peer) expect(id uint64, outcome pb.Outcome) *pb.Reply {
	p.t.Helper()
	var reply *pb.Reply
	for reply == nil {
		reply = p.next().GetReply()
	}
	if reply.DeliveryId != id || reply.Outcome != outcome {
		p.t.Fatalf("got the reply %v, want %v to %d", reply, outcome, id)
	}
	return reply
}

func (p *peer) expectEnd() {
	p.t.Helper()
	if frame, err := p.recv(); err == nil {
		p.t.Fatalf("got the frame %v, want the stream's end", frame)
	}
}

// fakeBroker is a gRPC server for plugins that dial.
type fakeBroker struct {
	pb.UnimplementedPluginServiceServer
	pb.UnimplementedCallbackServiceServer
	t        *testing.T
	address  string
	peers    chan *peer
	callBack func(context.Context, *pb.Callback) (*pb.Completion, error)
}

func newBroker(t *testing.T) *fakeBroker {
	// The path of t.TempDir can be too long for a socket.
	folder := must(os.MkdirTemp("", "hookwire"))
	t.Cleanup(func() { os.RemoveAll(folder) })
	path := filepath.Join(folder, "plugin.sock")
	return serveBroker(t, must(net.Listen("unix", path)), "unix://"+path)
}

func serveBroker(t *testing.T, listener net.Listener, address string, options ...grpc.ServerOption) *fakeBroker {
	broker := &fakeBroker{t: t, address: address, peers: make(chan *peer)}
	server := grpc.NewServer(append(options, grpc.MaxRecvMsgSize(wire.MaxFrameBytes))...)
	pb.RegisterPluginServiceServer(server, broker)
	pb.RegisterCallbackServiceServer(server, broker)
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	return broker
}

func (b *fakeBroker) Attach(stream pb.PluginService_AttachServer) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	ended := make(chan error, 1)
	p := &peer{
		t:     b.t,
		hello: first.GetHello(),
		token: tokenOf(stream.Context()),
		send:  stream.Send,
		recv:  stream.Recv,
		end:   func(err error) { ended <- err },
	}
	for peers := b.peers; ; peers = nil {
		select {
		case peers <- p:
		case err := <-ended:
			return err
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (b *fakeBroker) CallBack(ctx context.Context, request *pb.CallBackRequest) (*pb.CallBackResponse, error) {
	completion, err := b.callBack(ctx, request.Callback)
	return &pb.CallBackResponse{Completion: completion}, err
}

func tokenOf(ctx context.Context) string {
	for _, token := range metadata.ValueFromIncomingContext(ctx, "authorization") {
		return token
	}
	return ""
}

type variables map[string]string

func (v variables) get(name string) string {
	return v[name]
}

// served is a plugin that is being served.
type served struct {
	leave context.CancelFunc
	// wait returns the result of serving.
	wait func() error
}

func serveInBackground(t *testing.T, serve func(lifetime) error) served {
	leaving, leave := context.WithCancel(context.Background())
	life, stop := newLifetime(leaving)
	done := make(chan struct{})
	var err error
	go func() {
		defer close(done)
		defer stop()
		err = serve(life)
	}()
	t.Cleanup(func() {
		stop()
		<-done
	})
	return served{leave: leave, wait: func() error { <-done; return err }}
}

func serveWith(t *testing.T, plugin *Plugin, env variables) served {
	return serveInBackground(t, func(life lifetime) error { return plugin.serve(life, env.get) })
}

// attached serves a plugin of one lane, and returns that lane's stream, not yet welcomed.
func attached(t *testing.T, plugin *Plugin) (*fakeBroker, *peer, served) {
	broker := newBroker(t)
	running := serveWith(t, plugin, variables{"HOOKWIRE_ADDRESS": broker.address})
	return broker, <-broker.peers, running
}

// guard returns a plugin with one handler for every call.
func guard(handler func(context.Context, *Event) (Answer, error)) *Plugin {
	plugin := New()
	plugin.Decide("*", handler)
	return plugin
}

func blockAll(context.Context, *Event) (Answer, error) {
	return Block("No."), nil
}

// observing returns a plugin with one handler for every observed event.
func observing(handler func(context.Context, *Event) error) *Plugin {
	plugin := New()
	plugin.Observe("*", handler)
	return plugin
}

func numbered(count int) []*pb.Event {
	var events []*pb.Event
	for i := range count {
		events = append(events, eventNamed(strconv.Itoa(i)))
	}
	return events
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func failsWith(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}
