// Package pmi speaks PMI-1, the line protocol through which MPICH's mpiexec,
// Flux and srun --mpi=pmi2 let ranks exchange short texts.
package pmi

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"
)

// Broadcast returns the message that rank 0 passed. It is a whole session, from
// init to finalize, and a launcher grants each process only one.
func Broadcast(ctx context.Context, conn net.Conn, rank int, message string) (string, error) {
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	s := session{conn: conn, lines: bufio.NewScanner(conn)}
	s.ask("response_to_init", "init pmi_version=1 pmi_subversion=1")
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

// session does nothing after its first error.
type session struct {
	conn  net.Conn
	lines *bufio.Scanner
	err   error
}

// ask sends a command and returns the fields of the reply. Its errors quote no
// values, which may hold the token.
func (s *session) ask(expected, command string) map[string]string {
	if s.err != nil {
		return nil
	}
	verb, _, _ := strings.Cut(command, " ")
	if _, err := fmt.Fprintf(s.conn, "cmd=%s\n", command); err != nil {
		s.err = fmt.Errorf("PMI %s: %w", verb, err)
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
