// Package handshake lets the two ends of a connection prove to each other that
// they hold a job's token, without revealing it.
//
//	dialler                  acceptor
//	hello: claim, nonce  ->
//	                     <-  challenge: decision, nonce
//	         (TLS, if the claim asks for it)
//	proof                ->
//	                     <-  decision, proof
//
// A proof is an HMAC-SHA256, keyed by the token, of the prover's role, the
// hello, the challenge and the TLS session. The dialler proves first, so
// connecting to a job yields nothing to guess the token from. Every message has
// a fixed size, and nothing beyond the last one is read. The magic and version
// that open the hello and the challenge keep their place in all versions.
//
// Deadlines, and closing the connection on failure, are left to the caller.
package handshake

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/google/uuid"
)

// Version is the protocol version. It covers everything that ranks send each other, on any connection.
const Version = 4

// The ways in which one end turns the other down.
var (
	ErrStranger = errors.New("the other end is not the expected job and rank")
	ErrToken    = errors.New("the other end holds a different token")
)

// VersionError reports a peer that was built from an incompatible release.
type VersionError struct{ Theirs uint16 }

func (e *VersionError) Error() string {
	return fmt.Sprintf("the other end speaks lbcomm protocol version %d and this end version %d: build all ranks from one release",
		e.Theirs, Version)
}

// Claim is what a dialler asserts about a connection. The proofs cover all of it.
type Claim struct {
	Job      uuid.UUID
	From, To uint32
	Purpose  byte
	TLS      bool
}

type preamble struct {
	Magic   [6]byte
	Version uint16
}

var ownPreamble = preamble{Magic: [6]byte{'l', 'b', 'c', 'o', 'm', 'm'}, Version: Version}

type decision byte

const (
	accepted decision = iota + 1
	rejected
)

type (
	nonce [32]byte
	proof [sha256.Size]byte

	hello struct {
		Claim Claim
		Nonce nonce
	}
	challenge struct {
		Decision decision
		Nonce    nonce
	}
	answer struct {
		Decision decision
		Proof    proof
	}
)

func newNonce() (n nonce) {
	rand.Read(n[:])
	return n
}

// Dial makes the claim on conn. It returns the connection to use from then on:
// conn itself, or a *tls.Conn over it if the claim asks for TLS.
func Dial(conn net.Conn, token string, claim Claim) (net.Conn, error) {
	t := transcript{hello: hello{claim, newNonce()}}
	if err := write(conn, ownPreamble, t.hello); err != nil {
		return nil, err
	}
	if err := readPreamble(conn); err != nil {
		return nil, err
	}
	if err := read(conn, &t.challenge); err != nil {
		return nil, err
	}
	if t.challenge.Decision != accepted {
		return nil, ErrStranger
	}
	conn, err := t.secure(conn, dialler)
	if err != nil {
		return nil, err
	}
	if err := write(conn, t.prove(token, dialler)); err != nil {
		return nil, err
	}
	var theirs answer
	if err := read(conn, &theirs); err != nil {
		return nil, err
	}
	if theirs.Decision != accepted || !t.verify(token, acceptor, theirs.Proof) {
		return nil, ErrToken
	}
	return conn, nil
}

// Accept answers a Dial whose claim is expected. It returns the connection to
// use, as Dial does, and the proven claim.
func Accept(conn net.Conn, token string, expected func(Claim) bool) (net.Conn, Claim, error) {
	var t transcript
	if err := readPreamble(conn); err != nil {
		if _, ok := errors.AsType[*VersionError](err); ok {
			_ = write(conn, ownPreamble) // so that the dialler can name both versions
		}
		return nil, Claim{}, err
	}
	if err := read(conn, &t.hello); err != nil {
		return nil, Claim{}, err
	}
	if !expected(t.hello.Claim) {
		_ = write(conn, ownPreamble, challenge{Decision: rejected})
		return nil, Claim{}, ErrStranger
	}
	t.challenge = challenge{accepted, newNonce()}
	if err := write(conn, ownPreamble, t.challenge); err != nil {
		return nil, Claim{}, err
	}
	conn, err := t.secure(conn, acceptor)
	if err != nil {
		return nil, Claim{}, err
	}
	var theirs proof
	if err := read(conn, &theirs); err != nil {
		return nil, Claim{}, err
	}
	if !t.verify(token, dialler, theirs) {
		_ = write(conn, answer{Decision: rejected})
		return nil, Claim{}, ErrToken
	}
	if err := write(conn, answer{accepted, t.prove(token, acceptor)}); err != nil {
		return nil, Claim{}, err
	}
	return conn, t.hello.Claim, nil
}

// A role keeps one end's proof from being replayed as the other's.
type role byte

const (
	dialler role = iota
	acceptor
)

// transcript is what both ends have seen, unless there is a man in the middle.
type transcript struct {
	hello     hello
	challenge challenge
	session   [32]byte // exported from the TLS session; zero without one
}

func (t *transcript) prove(token string, r role) proof {
	mac := hmac.New(sha256.New, []byte(token))
	_ = write(mac, ownPreamble, r, t.hello, t.challenge, t.session) // hashes do not fail
	return proof(mac.Sum(nil))
}

func (t *transcript) verify(token string, r role, got proof) bool {
	want := t.prove(token, r)
	return hmac.Equal(got[:], want[:])
}

func readPreamble(r io.Reader) error {
	var theirs preamble
	switch err := read(r, &theirs); {
	case err != nil:
		return err
	case theirs.Magic != ownPreamble.Magic:
		return ErrStranger
	case theirs.Version != Version:
		return &VersionError{theirs.Version}
	}
	return nil
}

func read[T preamble | hello | challenge | proof | answer](r io.Reader, into *T) error {
	return binary.Read(r, binary.BigEndian, into)
}

// write sends fixed-size values in one piece.
func write(w io.Writer, values ...any) (err error) {
	var message []byte
	for _, v := range values {
		message, err = binary.Append(message, binary.BigEndian, v)
		if err != nil {
			return err
		}
	}
	_, err = w.Write(message)
	return err
}
