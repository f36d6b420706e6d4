// Package endpoint reads a plugin's credentials, and opens its connections to a broker.
package endpoint

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
)

// Credentials are the means by which a plugin and a broker prove who they are.
type Credentials struct {
	// Token may be empty.
	Token string
	// authority signs the peer's certificate. A client without one trusts the system's authorities.
	authority *x509.CertPool
	// identity is empty, or holds the plugin's own certificate.
	identity   []tls.Certificate
	serverName string
}

// ReadCredentials reads the variables of the token and of TLS. An empty variable counts as unset.
func ReadCredentials(getenv func(string) string) (Credentials, error) {
	files := map[string][]byte{}
	for _, name := range []string{"HOOKWIRE_TOKEN_FILE", "HOOKWIRE_TLS_CA", "HOOKWIRE_TLS_CERT", "HOOKWIRE_TLS_KEY"} {
		if path := getenv(name); path != "" {
			content, err := os.ReadFile(path)
			if err != nil {
				return Credentials{}, fmt.Errorf("%s: %w", name, err)
			}
			files[name] = content
		}
	}

	token := getenv("HOOKWIRE_TOKEN")
	if token == "" {
		token = string(files["HOOKWIRE_TOKEN_FILE"])
	}
	credentials := Credentials{Token: strings.TrimSpace(token), serverName: getenv("HOOKWIRE_TLS_SERVER_NAME")}
	if strings.ContainsFunc(credentials.Token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return Credentials{}, errors.New("the token has characters that HTTP forbids; use printable ASCII")
	}

	if authority, ok := files["HOOKWIRE_TLS_CA"]; ok {
		credentials.authority = x509.NewCertPool()
		if !credentials.authority.AppendCertsFromPEM(authority) {
			return Credentials{}, errors.New("HOOKWIRE_TLS_CA: the file has no certificate; name a PEM file")
		}
	}

	certificate, hasCertificate := files["HOOKWIRE_TLS_CERT"]
	key, hasKey := files["HOOKWIRE_TLS_KEY"]
	if hasCertificate != hasKey {
		return Credentials{}, errors.New("set both of HOOKWIRE_TLS_CERT and HOOKWIRE_TLS_KEY, or neither")
	}
	if hasCertificate {
		identity, err := tls.X509KeyPair(certificate, key)
		if err != nil {
			return Credentials{}, fmt.Errorf("HOOKWIRE_TLS_CERT and HOOKWIRE_TLS_KEY: %w", err)
		}
		credentials.identity = []tls.Certificate{identity}
	}
	return credentials, nil
}

// ServerTLS returns the settings of a plugin that listens, or nil if it has no certificate.
func (c Credentials) ServerTLS() *tls.Config {
	if c.identity == nil {
		return nil
	}
	config := &tls.Config{Certificates: c.identity}
	if c.authority != nil {
		config.ClientCAs, config.ClientAuth = c.authority, tls.RequireAndVerifyClientCert
	}
	return config
}

func (c Credentials) hasTLS() bool {
	return c.authority != nil || c.identity != nil || c.serverName != ""
}

func (c Credentials) clientTLS() *tls.Config {
	return &tls.Config{RootCAs: c.authority, Certificates: c.identity, ServerName: c.serverName}
}
