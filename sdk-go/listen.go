package hookwire

import (
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/wire"
)

const (
	pingInterval     = 10 * time.Second
	handshakeTimeout = 10 * time.Second
)

// lanes has each lane by the name that a broker gives it in the metadata "hookwire-lane".
var lanes = map[string]pb.Lane{
	"decisions":   pb.Lane_LANE_DECISIONS,
	"observer":    pb.Lane_LANE_OBSERVER,
	"invocations": pb.Lane_LANE_INVOCATIONS,
}

// listen serves each broker that dials listener, and closes the listener.
func (p *Plugin) listen(life lifetime, listener net.Listener, token string, config *tls.Config) error {
	verifiesBrokers := config != nil && (token != "" || config.ClientAuth == tls.RequireAndVerifyClientCert)
	if !verifiesBrokers && !isLocal(listener.Addr()) {
		refusal := errors.New("off loopback a plugin must know its brokers; set HOOKWIRE_TLS_CERT and " +
			"HOOKWIRE_TLS_KEY, and HOOKWIRE_TOKEN or HOOKWIRE_TLS_CA")
		return errors.Join(refusal, listener.Close())
	}

	server := newServer(config)
	pb.RegisterSidecarServiceServer(server, &sidecar{process: newProcess(p, cannotCallBack), life: life, token: token})
	// Stop closes the listener and then waits for each handshake, which a silent peer can drag out.
	defer func() { go server.Stop() }()
	defer listener.Close()

	slog.Info("listening on " + listener.Addr().String())
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("cannot accept brokers: %w", err)
	case <-life.leaving.Done():
	}

	drained := make(chan struct{})
	go func() {
		server.GracefulStop()
		close(drained)
	}()
	select {
	case <-drained:
	case <-life.running.Done():
	}
	return nil
}

func isLocal(address net.Addr) bool {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.IP.IsLoopback()
	}
	return address.Network() == "unix"
}

func newServer(config *tls.Config) *grpc.Server {
	options := []grpc.ServerOption{
		grpc.MaxRecvMsgSize(wire.MaxFrameBytes),
		grpc.StaticStreamWindowSize(wire.StreamWindow),
		grpc.StaticConnWindowSize(wire.ConnectionWindow),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingInterval}),
	}
	if config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	return grpc.NewServer(options...)
}

// sidecar is the service that brokers call.
type sidecar struct {
	pb.UnimplementedSidecarServiceServer
	process *process
	life    lifetime
	token   string
}

func (c *sidecar) Serve(broker pb.SidecarService_ServeServer) error {
	header := func(name string) string {
		return strings.Join(metadata.ValueFromIncomingContext(broker.Context(), name), ",")
	}
	// The comparison takes constant time, so that its duration does not reveal the token.
	if c.token != "" && subtle.ConstantTimeCompare([]byte(header("authorization")), []byte("Bearer "+c.token)) != 1 {
		return status.Error(codes.Unauthenticated, "the plugin's token is missing or wrong; correct its `token`")
	}
	if c.life.leaving.Err() != nil {
		return status.Error(codes.Unavailable, errStopped.Error())
	}

	s := newStream(c.life, lanes[header("hookwire-lane")], c.process)
	defer s.end(errStreamEnded)
	if err := s.run(broker); err != nil {
		return status.Error(codes.Unavailable, status.Convert(err).Message())
	}
	return nil
}
