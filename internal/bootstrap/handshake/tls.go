package handshake

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"sync"
)

// certificate is a throwaway that TLS needs and nobody checks.
var certificate = sync.OnceValues(func() (*tls.Certificate, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	blank := &x509.Certificate{}
	der, err := x509.CreateCertificate(rand.Reader, blank, blank, public, private)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, err
})

// The proofs, not certificates, authenticate a session: they cover keying
// material that differs on the two sides of anyone who intercepts it.
var tlsConfig = &tls.Config{
	MinVersion:             tls.VersionTLS13,
	InsecureSkipVerify:     true,
	SessionTicketsDisabled: true,
	GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() },
}

// secure starts TLS if the hello asked for it, and adds the session to t.
func (t *transcript) secure(conn net.Conn, r role) (net.Conn, error) {
	if !t.hello.Claim.TLS {
		return conn, nil
	}
	wrap := tls.Client
	if r == acceptor {
		wrap = tls.Server
	}
	secured := wrap(conn, tlsConfig)
	if err := secured.Handshake(); err != nil {
		return nil, err
	}
	state := secured.ConnectionState()
	material, err := state.ExportKeyingMaterial("EXPORTER-lbcomm-handshake", nil, len(t.session))
	if err != nil {
		return nil, err
	}
	copy(t.session[:], material)
	return secured, nil
}
