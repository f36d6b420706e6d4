// A guard that the broker dials. It holds no state, so any number of replicas can stand behind one name.
//
//	HOOKWIRE_LISTEN                        HOST:PORT
//	HOOKWIRE_TOKEN or HOOKWIRE_TOKEN_FILE  what a broker must send
//	HOOKWIRE_TLS_CERT, HOOKWIRE_TLS_KEY    PEM files; without them it serves in clear text
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	pb "hookwire/examples/hookwirev1"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	address := os.Getenv("HOOKWIRE_LISTEN")
	if address == "" {
		return errors.New("set HOOKWIRE_LISTEN to HOST:PORT")
	}
	token, err := readToken()
	if err != nil {
		return err
	}
	transport, err := readCertificate()
	if err != nil {
		return fmt.Errorf("HOOKWIRE_TLS_CERT and HOOKWIRE_TLS_KEY: %w", err)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}

	server := grpc.NewServer(grpc.Creds(transport))
	pb.RegisterSidecarServiceServer(server, &sidecar{bearer: []byte("Bearer " + token)})
	grpc_health_v1.RegisterHealthServer(server, health.NewServer()) // Probes need no token.

	ctx, release := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer release()
	context.AfterFunc(ctx, server.Stop) // GracefulStop would wait for as long as a broker keeps its stream.
	log.Print("listening on ", listener.Addr())
	return server.Serve(listener)
}

func readToken() (string, error) {
	token := os.Getenv("HOOKWIRE_TOKEN")
	if path := os.Getenv("HOOKWIRE_TOKEN_FILE"); token == "" && path != "" {
		text, err := os.ReadFile(path)
		if err != nil {
			return "", fmt.Errorf("HOOKWIRE_TOKEN_FILE: %w", err)
		}
		token = strings.TrimSpace(string(text))
	}
	if token == "" {
		return "", errors.New("there is no token; set HOOKWIRE_TOKEN or HOOKWIRE_TOKEN_FILE")
	}
	return token, nil
}

func readCertificate() (credentials.TransportCredentials, error) {
	cert, key := os.Getenv("HOOKWIRE_TLS_CERT"), os.Getenv("HOOKWIRE_TLS_KEY")
	if cert == "" && key == "" {
		return insecure.NewCredentials(), nil
	}
	return credentials.NewServerTLSFromFile(cert, key)
}
