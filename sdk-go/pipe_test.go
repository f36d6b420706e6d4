package hookwire

// This file serves a stream in a synctest bubble, where channels stand in for the socket.

import (
	"context"
	"io"
	"testing"
	"testing/synctest"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

// pipe is a stream in memory.
type pipe struct {
	ctx      context.Context
	toPlugin chan *pb.BrokerFrame
	toBroker chan *pb.PluginFrame
}

func (p pipe) Send(frame *pb.PluginFrame) error {
	select {
	case p.toBroker <- frame:
		return nil
	case <-p.ctx.Done():
		return io.EOF
	}
}

func (p pipe) Recv() (*pb.BrokerFrame, error) {
	select {
	case frame := <-p.toPlugin:
		return frame, nil
	case <-p.ctx.Done():
		return nil, io.EOF
	}
}

// bubblePeer is a peer within a synctest bubble.
type bubblePeer struct {
	*peer
	served
	pipe pipe
}

// piped serves one stream of a process within a synctest bubble.
func piped(t *testing.T, process *process, features ...string) bubblePeer {
	ctx, hangUp := context.WithCancel(context.Background())
	connection := pipe{ctx, make(chan *pb.BrokerFrame), make(chan *pb.PluginFrame, 64)}
	running := serveInBackground(t, func(life lifetime) error {
		s := newStream(life, pb.Lane_LANE_UNSPECIFIED, process)
		defer s.end(errStreamEnded)
		return s.run(connection)
	})
	t.Cleanup(hangUp)
	p := &peer{
		t:    t,
		send: func(frame *pb.BrokerFrame) error { connection.toPlugin <- frame; return nil },
		recv: func() (*pb.PluginFrame, error) { return <-connection.toBroker, nil },
		end:  func(error) { hangUp() },
	}
	p.hello = p.next().GetHello()
	p.welcome(features...)
	return bubblePeer{p, running, connection}
}

func processOf(plugin *Plugin) *process {
	return newProcess(plugin, cannotCallBack)
}

// expectSilence checks that the plugin sends nothing, unless time passes.
func (p bubblePeer) expectSilence() {
	p.t.Helper()
	synctest.Wait()
	if len(p.pipe.toBroker) > 0 {
		p.t.Fatalf("got the frame %v, want none", <-p.pipe.toBroker)
	}
}
