package hookwire

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"hookwire.invalid/hookwire/internal/endpoint"
	pb "hookwire.invalid/hookwire/internal/hookwirev1"
)

// identity is a certificate that is its own authority.
type identity struct {
	certificateFile, keyFile string
	certificates             []tls.Certificate
	pool                     *x509.CertPool
}

func newIdentity(t *testing.T, name string) identity {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(24 * time.Hour)}
	certificate := pem.EncodeToMemory(&pem.Block{
		Type:  "CERTIFICATE",
		Bytes: must(x509.CreateCertificate(rand.Reader, template, template, public, private)),
	})
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(private))})
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(certificate)
	certificates := []tls.Certificate{must(tls.X509KeyPair(certificate, key))}
	return identity{writeFile(t, certificate), writeFile(t, key), certificates, pool}
}

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestAPluginDialsWithMutualTLS(t *testing.T) {
	server, client := newIdentity(t, "broker.test"), newIdentity(t, "plugin.test")
	config := &tls.Config{Certificates: server.certificates, ClientCAs: client.pool, ClientAuth: tls.RequireAndVerifyClientCert}
	listener := loopback()
	broker := serveBroker(t, listener, listener.Addr().String(), grpc.Creds(credentials.NewTLS(config)))
	env := variables{
		"HOOKWIRE_TLS_CA":          server.certificateFile,
		"HOOKWIRE_TLS_CERT":        client.certificateFile,
		"HOOKWIRE_TLS_KEY":         client.keyFile,
		"HOOKWIRE_TLS_SERVER_NAME": "broker.test",
	}

	for want, mistake := range map[string]variables{
		"unknown authority":    {"HOOKWIRE_TLS_CA": client.certificateFile},
		"not other.test":       {"HOOKWIRE_TLS_SERVER_NAME": "other.test"},
		"certificate for 127.": {"HOOKWIRE_TLS_SERVER_NAME": ""},
	} {
		wrong := maps.Clone(env)
		maps.Copy(wrong, mistake)
		target := must(endpoint.NewBroker(broker.address, must(endpoint.ReadCredentials(wrong.get))))
		_, err := target.CallBack(t.Context(), &pb.Callback{})
		failsWith(t, err, want)
	}

	for _, address := range []string{broker.address, "https://" + broker.address} {
		env := maps.Clone(env)
		env["HOOKWIRE_ADDRESS"] = address
		serveWith(t, guard(blockAll), env)
		peer := <-broker.peers
		peer.call(1, "a")
		peer.expect(1, block)
	}
}

func TestAListeningPluginWithAnAuthorityNeedsACertificateOfEachBroker(t *testing.T) {
	server, client := newIdentity(t, "plugin.test"), newIdentity(t, "broker.test")
	env := variables{
		"HOOKWIRE_TLS_CA":   client.certificateFile,
		"HOOKWIRE_TLS_CERT": server.certificateFile,
		"HOOKWIRE_TLS_KEY":  server.keyFile,
	}
	address, _ := listening(t, guard(blockAll), "", must(endpoint.ReadCredentials(env.get)).ServerTLS())
	with := func(certificates []tls.Certificate) *tls.Config {
		return &tls.Config{RootCAs: server.pool, ServerName: "plugin.test", Certificates: certificates}
	}

	for name, config := range map[string]*tls.Config{
		"clear text":            nil,
		"no certificate":        with(nil),
		"another's certificate": with(newIdentity(t, "broker.test").certificates),
	} {
		if _, err := dialPlugin(t, address, config); err == nil {
			t.Errorf("a broker with %s was served", name)
		}
	}
	peer := must(dialPlugin(t, address, with(client.certificates)))
	peer.call(1, "a")
	peer.expect(1, block)
}
