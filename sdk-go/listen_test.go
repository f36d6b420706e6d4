package hookwire

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

func loopback() net.Listener {
	return must(net.Listen("tcp", "127.0.0.1:0"))
}

func listening(t *testing.T, plugin *Plugin, token string, config *tls.Config) (string, served) {
	listener := loopback()
	running := serveInBackground(t, func(life lifetime) error { return plugin.listen(life, listener, token, config) })
	return listener.Addr().String(), running
}

// dialPlugin opens a stream as a broker does, and reads its Hello. A nil config means clear text.
func dialPlugin(t *testing.T, address string, config *tls.Config, header ...string) (*peer, error) {
	security := insecure.NewCredentials()
	if config != nil {
		security = credentials.NewTLS(config)
	}
	connection := must(grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(security), grpc.WithNoProxy()))
	t.Cleanup(func() { connection.Close() })
	stream, err := pb.NewSidecarServiceClient(connection).Serve(metadata.AppendToOutgoingContext(t.Context(), header...))
	if err != nil {
		return nil, err
	}
	first, err := stream.Recv()
	return &peer{t: t, hello: first.GetHello(), send: stream.Send, recv: stream.Recv}, err
}

func TestAListeningPluginServesEachBrokerThatHasItsToken(t *testing.T) {
	address, _ := listening(t, guard(blockAll), "token", nil)
	for _, header := range [][]string{nil, {"authorization", "Bearer other"}, {"authorization", "token"}} {
		_, err := dialPlugin(t, address, nil, header...)
		equal(t, status.Code(err), codes.Unauthenticated)
	}

	first := must(dialPlugin(t, address, nil, "authorization", "Bearer token", "hookwire-lane", "decisions"))
	second := must(dialPlugin(t, address, nil, "authorization", "Bearer token"))
	equal(t, first.hello.Lane, pb.Lane_LANE_DECISIONS)
	first.call(1, "a")
	first.drain()
	first.expect(1, block)
	first.expectEnd()
	second.call(1, "b")
	second.expect(1, block)
}

func TestAListeningPluginCannotCallBack(t *testing.T) {
	address, _ := listening(t, guard(func(ctx context.Context, event *Event) (Answer, error) {
		return Allow(), event.Host().Note(ctx, "Hi")
	}), "", nil)
	peer := must(dialPlugin(t, address, nil))
	peer.call(1, "a")
	failsWith(t, errors.New(peer.expect(1, failed).Message), "cannot call back")
}

// exposed is a listener on loopback that claims to be on every address.
type exposed struct {
	net.Listener
}

func (exposed) Addr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4zero}
}

func TestOffLoopbackAPluginMustKnowItsBrokers(t *testing.T) {
	stopped, stop := context.WithCancel(t.Context())
	stop()
	for _, c := range []struct {
		token     string
		config    *tls.Config
		isRefused bool
	}{
		{"", nil, true},
		{"token", nil, true},
		{"", &tls.Config{}, true},
		{"", &tls.Config{ClientAuth: tls.VerifyClientCertIfGiven}, true},
		{"token", &tls.Config{}, false},
		{"", &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert}, false},
	} {
		listener := loopback()
		err := New().ServeListener(stopped, exposed{listener}, c.token, c.config)
		if c.isRefused {
			failsWith(t, err, "must know its brokers")
		} else {
			equal(t, err, nil)
		}
		equal(t, errors.Is(listener.Close(), net.ErrClosed), true)
	}
}
