package endpoint

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "hookwire.invalid/hookwire/internal/hookwirev1"
	"hookwire.invalid/hookwire/internal/wire"
)

const (
	connectTimeout = 5 * time.Second
	// A broker whose machine has gone is noticed after three TCP keepalives of this interval.
	// HTTP/2 pings would not do, because stock gRPC servers hang up on pings this frequent.
	keepaliveInterval = 10 * time.Second
)

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// Broker is a broker's address, with the credentials for it.
type Broker struct {
	// Dial opens a socket to the broker.
	Dial func(context.Context) (net.Conn, error)

	authority string
	security  credentials.TransportCredentials
	token     string
}

// NewBroker describes the broker at unix:PATH, HOST:PORT, http://HOST:PORT or https://HOST:PORT.
// A plain HOST:PORT means TLS if any of the variables of TLS is set.
func NewBroker(address string, c Credentials) (*Broker, error) {
	broker := &Broker{authority: "localhost", security: insecure.NewCredentials(), token: c.Token}
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		broker.Dial = dialer("unix", strings.TrimPrefix(path, "//"))
		return broker, nil
	}

	withScheme := address
	if !strings.Contains(address, "://") {
		withScheme = "http://" + address
		if c.hasTLS() {
			withScheme = "https://" + address
		}
	}
	parsed, err := url.Parse(withScheme)
	if err != nil || parsed.Hostname() == "" || defaultPorts[parsed.Scheme] == "" {
		const forms = "unix:PATH, HOST:PORT or https://HOST:PORT"
		return nil, fmt.Errorf("HOOKWIRE_ADDRESS=%s is not an address; write %s", address, forms)
	}

	broker.authority = net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), defaultPorts[parsed.Scheme]))
	broker.Dial = dialer("tcp", broker.authority)
	if parsed.Scheme == "https" {
		broker.security = credentials.NewTLS(c.clientTLS())
	}
	return broker, nil
}

func dialer(network, address string) func(context.Context) (net.Conn, error) {
	keepalive := net.KeepAliveConfig{Enable: true, Idle: keepaliveInterval, Interval: keepaliveInterval, Count: 2}
	return func(ctx context.Context) (net.Conn, error) {
		return (&net.Dialer{KeepAliveConfig: keepalive}).DialContext(ctx, network, address)
	}
}

// Connect returns a connection that no other caller shares. Its first call opens it.
func (b *Broker) Connect() (*grpc.ClientConn, error) {
	// With this resolver and its own dialer, gRPC reads no proxy variable and no record of DNS.
	target := url.URL{Scheme: "passthrough", Path: "/" + b.authority}
	return grpc.NewClient(target.String(),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return b.Dial(ctx) }),
		grpc.WithTransportCredentials(b.security),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}),
		grpc.WithStaticStreamWindowSize(wire.StreamWindow),
		grpc.WithStaticConnWindowSize(wire.ConnectionWindow),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(wire.MaxFrameBytes)),
	)
}

// Authorize returns a context whose call carries the token, and none of the metadata that the
// plugin has meant for other servers.
func (b *Broker) Authorize(ctx context.Context) context.Context {
	header := metadata.MD{}
	if b.token != "" {
		header.Set("authorization", "Bearer "+b.token)
	}
	return metadata.NewOutgoingContext(ctx, header)
}

// CallBack makes a callback on a connection of its own, so that it holds up no lane and no other
// callback.
func (b *Broker) CallBack(ctx context.Context, callback *pb.Callback) (*pb.Completion, error) {
	connection, err := b.Connect()
	if err != nil {
		return nil, err
	}
	defer connection.Close()

	request := &pb.CallBackRequest{Callback: callback}
	response, err := pb.NewCallbackServiceClient(connection).CallBack(b.Authorize(ctx), request)
	switch {
	case err == nil:
		return response.Completion, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	default:
		cause := status.Convert(err).Message()
		return nil, fmt.Errorf("the broker did not answer the callback (%s); check `hookwire status`", cause)
	}
}
