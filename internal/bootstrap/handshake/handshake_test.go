package handshake

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"net"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const token = "the job's secret"

var claim = Claim{Job: uuid.UUID{1}, From: 2, To: 3, Purpose: 4}

func anyClaim(Claim) bool { return true }

// tap records what is written to a connection, after flipping the byte at one offset.
type tap struct {
	net.Conn
	flip int
	sent []byte
}

func (c *tap) Write(p []byte) (int, error) {
	start := len(c.sent)
	c.sent = append(c.sent, p...)
	if start <= c.flip && c.flip < len(c.sent) {
		c.sent[c.flip] ^= 1
	}
	return c.Conn.Write(c.sent[start:])
}

type exchange struct {
	dialler, acceptor  tap
	proven             Claim
	dialErr, acceptErr error
}

func shake(t testing.TB, diallerToken string, c Claim, expected func(Claim) bool, flipOut, flipBack int) *exchange {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	x := &exchange{dialler: tap{flip: flipOut}, acceptor: tap{flip: flipBack}}
	x.dialler.Conn, err = net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	x.acceptor.Conn, err = l.Accept()
	require.NoError(t, err)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer x.acceptor.Close()
		_, x.proven, x.acceptErr = Accept(&x.acceptor, token, expected)
	}()
	_, x.dialErr = Dial(&x.dialler, diallerToken, c)
	x.dialler.Close()
	<-done
	return x
}

func TestBothEndsProveTheTokenWithoutSendingIt(t *testing.T) {
	for _, encrypted := range []bool{false, true} {
		c := claim
		c.TLS = encrypted
		x := shake(t, token, c, anyClaim, -1, -1)
		require.NoError(t, x.dialErr)
		require.NoError(t, x.acceptErr)
		assert.Equal(t, c, x.proven)
		assert.NotContains(t, string(x.dialler.sent)+string(x.acceptor.sent), token)

		x = shake(t, "another", c, anyClaim, -1, -1)
		assert.ErrorIs(t, x.dialErr, ErrToken)
		assert.ErrorIs(t, x.acceptErr, ErrToken)
	}
}

func TestUnexpectedClaimIsRefused(t *testing.T) {
	x := shake(t, token, claim, func(Claim) bool { return false }, -1, -1)
	assert.ErrorIs(t, x.dialErr, ErrStranger)
	assert.ErrorIs(t, x.acceptErr, ErrStranger)
}

func TestEveryByteIsCovered(t *testing.T) {
	clean := shake(t, token, claim, anyClaim, -1, -1)
	for i := range clean.dialler.sent {
		assert.Error(t, shake(t, token, claim, anyClaim, i, -1).acceptErr, "the dialler's byte %d", i)
	}
	for i := range clean.acceptor.sent {
		assert.Error(t, shake(t, token, claim, anyClaim, -1, i).dialErr, "the acceptor's byte %d", i)
	}
}

// script is a peer that says the same whatever it hears.
type script struct {
	net.Conn
	says  *bytes.Reader
	heard bytes.Buffer
}

func play(says []byte) *script                { return &script{says: bytes.NewReader(says)} }
func (s *script) Read(p []byte) (int, error)  { return s.says.Read(p) }
func (s *script) Write(p []byte) (int, error) { return s.heard.Write(p) }

func TestAnotherVersionIsNamed(t *testing.T) {
	future := binary.BigEndian.AppendUint16([]byte("lbcomm"), 77)
	_, err := Dial(play(future), token, claim)
	assert.ErrorContains(t, err, "version 77 and this end version 4")
	peer := play(future)
	_, _, err = Accept(peer, token, anyClaim)
	assert.ErrorContains(t, err, "version 77 and this end version 4")
	assert.Equal(t, "lbcomm\x00\x04", peer.heard.String(), "the other end must be able to name both too")
}

func TestProofsAreBoundToTheTLSSession(t *testing.T) {
	a, relayIn := net.Pipe()
	relayOut, b := net.Pipe()
	defer func() {
		for _, conn := range []net.Conn{a, relayIn, relayOut, b} {
			conn.Close()
		}
	}()
	go func() { // forwards every message faithfully, but over two sessions
		_, _ = io.CopyN(relayOut, relayIn, int64(binary.Size(ownPreamble)+binary.Size(hello{})))
		_, _ = io.CopyN(relayIn, relayOut, int64(binary.Size(ownPreamble)+binary.Size(challenge{})))
		in, out := tls.Server(relayIn, tlsConfig), tls.Client(relayOut, tlsConfig)
		_, _ = io.CopyN(out, in, int64(len(proof{})))
		_, _ = io.CopyN(in, out, int64(binary.Size(answer{})))
	}()
	go func() { _, _, _ = Accept(b, token, anyClaim) }()
	_, err := Dial(a, token, Claim{TLS: true})
	assert.ErrorIs(t, err, ErrToken)
}

// No fixed input can complete a handshake, not even a recording of one that succeeded.
// Nonces make coverage vary from run to run, so fuzz with -fuzzminimizetime 0.
func FuzzHandshake(f *testing.F) {
	for _, c := range []Claim{claim, {TLS: true}} {
		x := shake(f, token, c, anyClaim, -1, -1)
		f.Add(x.dialler.sent, c.TLS)
		f.Add(x.acceptor.sent, c.TLS)
	}
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"), false)
	f.Fuzz(func(t *testing.T, input []byte, encrypted bool) {
		_, _, err := Accept(play(input), token, anyClaim)
		require.Error(t, err)
		c := claim
		c.TLS = encrypted
		_, err = Dial(play(input), token, c)
		require.Error(t, err)
	})
}
