// Package pmi speaks PMI-1, the line protocol through which MPICH's mpiexec,
// Flux and srun --mpi=pmi2 let ranks exchange short texts.
package pmi

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

// Session is a conversation with the launcher, which grants each process only
// one: Init, then Broadcast. After its first error, every call returns that.
type Session struct {
	conn  net.Conn
	lines *bufio.Scanner
	err   error
}

// NewSession returns the session on conn, which stays the caller's to close.
func NewSession(conn net.Conn) *Session { return &Session{conn: conn, lines: bufio.NewScanner(conn)} }

// Introduce comes before Init on a connection to PMI_PORT. It trades PMI_ID for the rank and size.
func (s *Session) Introduce(ctx context.Context, id int) (rank, size int, err error) {
	defer s.endWith(ctx)()
	s.ask("initack", "initack pmiid="+strconv.Itoa(id))
	size, errSize := strconv.Atoi(s.receive("set", "initack")["size"])
	rank, errRank := strconv.Atoi(s.receive("set", "initack")["rank"])
	s.receive("set", "initack") // whether to debug
	if s.err == nil && (errSize != nil || errRank != nil || rank < 0 || rank >= size) {
		s.err = errors.New("PMI initack got no valid rank and size")
	}
	return rank, size, s.err
}

// Init opens the session. It waits for no other rank.
func (s *Session) Init(ctx context.Context) error {
	defer s.endWith(ctx)()
	s.ask("response_to_init", "init pmi_version=1 pmi_subversion=1")
	return s.err
}

// Broadcast returns the message that rank 0 passed, and ends the session.
func (s *Session) Broadcast(ctx context.Context, rank int, message string) (string, error) {
	defer s.endWith(ctx)()
	limit, _ := strconv.Atoi(s.ask("maxes", "get_maxes")["vallen_max"])
	slot := "kvsname=" + s.ask("my_kvsname", "get_my_kvsname")["kvsname"] + " key=lbcomm"
	if rank == 0 {
		value := base64.RawURLEncoding.EncodeToString([]byte(message)) // no spaces and no "="
		if s.err == nil && len(value) >= limit {
			return "", fmt.Errorf("PMI carries %d bytes, fewer than rank 0's addresses take: narrow them with LBCOMM_IFACE", limit)
		}
		s.ask("put_result", "put "+slot+" value="+value)
	}
	s.ask("barrier_out", "barrier_in")
	value := s.ask("get_result", "get "+slot)["value"]
	// Hydra kills a job in which a process exits without this.
	s.ask("finalize_ack", "finalize")
	decoded, err := base64.RawURLEncoding.DecodeString(value)
	return string(decoded), cmp.Or(s.err, err)
}

func (s *Session) endWith(ctx context.Context) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = s.conn.SetDeadline(time.Now()) })
}

// ask sends a command and returns the fields of the reply.
func (s *Session) ask(expected, command string) map[string]string {
	if s.err != nil {
		return nil
	}
	verb, _, _ := strings.Cut(command, " ")
	if _, err := fmt.Fprintf(s.conn, "cmd=%s\n", command); err != nil {
		s.err = fmt.Errorf("PMI %s: %w", verb, err)
	}
	return s.receive(expected, verb)
}

// receive returns the fields of a reply to verb. Its errors quote no values, which may hold the token.
func (s *Session) receive(expected, verb string) map[string]string {
	if s.err != nil {
		return nil
	}
	if !s.lines.Scan() {
		s.err = fmt.Errorf("PMI %s got no reply: %w", verb, cmp.Or(s.lines.Err(), net.ErrClosed))
		return nil
	}
	fields := map[string]string{}
	for field := range strings.FieldsSeq(s.lines.Text()) {
		key, value, _ := strings.Cut(field, "=")
		fields[key] = value
	}
	if fields["cmd"] != expected || cmp.Or(fields["rc"], "0") != "0" {
		s.err = fmt.Errorf("PMI %s got cmd=%s rc=%s msg=%s", verb, fields["cmd"], fields["rc"], fields["msg"])
	}
	return fields
}
