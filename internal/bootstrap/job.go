package bootstrap

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/bootstrap/handshake"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Peer is a rank of a job.
type Peer struct {
	ID      uuid.UUID
	Process uuid.UUID // random, and equal for the ranks of one process
	Node    int       // dense, in the order of each node's first rank
	Host    string    // the host name, for messages
	PID     int
	Threads int // the hardware threads of its cpuset, whether or not it is bound to fewer

	stack uuid.UUID    // see socket.Machine
	pids  uint32       // likewise
	addrs []netip.Addr // none if loopback connects the whole job
	port  uint16       // 0 for a rank made by Local
}

// Job is one rank's membership of a job. It is safe for concurrent use.
type Job struct {
	ID         uuid.UUID
	Generation Generation
	Rank       int
	Peers      []Peer // by rank; read-only

	seat    seat // from which it was made; unset by Local
	options Options
	ctx     context.Context // ends with Close
	cancel  context.CancelFunc
	serving chan struct{} // closed by Serve
	group   sync.WaitGroup

	mu        sync.Mutex // guards the fields below, and orders additions to group before Close
	handle    func(conn net.Conn, from int, route Route, purpose byte)
	listeners map[Route]net.Listener
}

var (
	thisProcess = uuid.New()
	openJobs    sync.Map // the *Job of each rank in this process, by Peer.ID
)

func peerID(job uuid.UUID, rank int) uuid.UUID {
	return uuid.NewSHA1(job, binary.BigEndian.AppendUint32(nil, uint32(rank)))
}

func newJob(id uuid.UUID, rank int, o Options) *Job {
	j := &Job{ID: id, Rank: rank, options: o, serving: make(chan struct{}), listeners: map[Route]net.Listener{}}
	j.ctx, j.cancel = context.WithCancel(context.Background())
	openJobs.Store(peerID(id, rank), j)
	return j
}

// Local makes a job of n ranks in this process, all on one node. A rank opens
// no socket until it is dialled by TCP. Of the options, Ports and Logger count.
func Local(n int, o Options) ([]*Job, error) {
	if err := CheckPlace(0, n); err != nil {
		return nil, &Error{Kind: fault.Invalid, Err: err}
	}
	o = o.withDefaults()
	o.Token = rand.Text()
	id, machine := uuid.New(), socket.ThisMachine()
	jobs, peers := make([]*Job, n), make([]Peer, n)
	for rank := range n {
		peers[rank] = Peer{ID: peerID(id, rank), Process: thisProcess, Host: machine.Name, PID: os.Getpid(), Threads: runtime.NumCPU(), stack: machine.Stack}
		jobs[rank] = newJob(id, rank, o.loggingAs(rank))
		jobs[rank].Peers = peers
	}
	return jobs, nil
}

// LocalPIDs returns the process ids of the ranks in this process, or on its node and in its PID namespace.
func (j *Job) LocalPIDs() map[int]int {
	pids, me := map[int]int{}, &j.Peers[j.Rank]
	for rank := range j.Peers {
		if p := &j.Peers[rank]; p.Process == me.Process || p.Node == me.Node && p.pids == me.pids {
			pids[rank] = p.PID
		}
	}
	return pids
}

// Serve starts to accept connections, and returns. It may be called once.
// Handle runs on a goroutine of its own for each connection, which it owns.
func (j *Job) Serve(handle func(conn net.Conn, from int, route Route, purpose byte)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.handle = handle
	close(j.serving)
	for route, l := range j.listeners {
		j.acceptLocked(route, l)
	}
}

func (j *Job) acceptLocked(route Route, l net.Listener) {
	gate := &socket.Gate{
		Token: j.options.Token,
		Expected: func(c handshake.Claim) bool {
			return c.From < uint32(len(j.Peers)) && c == j.claim(int(c.From), j.Rank, route, c.Purpose)
		},
		Admit:  func(conn net.Conn, c handshake.Claim) { j.handle(conn, int(c.From), route, c.Purpose) },
		Logger: j.options.Logger, HandshakeLimit: j.options.handshakeLimit,
	}
	gate.Serve(j.ctx, l, &j.group)
}

func (j *Job) claim(from, to int, route Route, purpose byte) handshake.Claim {
	encrypted := j.options.TLS && route == TCP && j.Peers[from].Node != j.Peers[to].Node
	return handshake.Claim{Job: j.ID, From: uint32(from), To: uint32(to), Purpose: purpose, TLS: encrypted}
}

// listener returns the route's listener, which open makes if there is none.
func (j *Job) listener(route Route, open func() (net.Listener, error)) (net.Listener, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.ctx.Err() != nil {
		return nil, errLeft
	}
	if l := j.listeners[route]; l != nil {
		return l, nil
	}
	l, err := open()
	if err != nil {
		return nil, fmt.Errorf("cannot listen: %w", err)
	}
	j.listeners[route] = l
	if j.handle != nil {
		j.acceptLocked(route, l)
	}
	return l, nil
}

// Close stops listening, ends the handshakes of incoming connections, and waits
// for the handlers, which therefore must not call it. Connections that were
// handed out stay open. It may be repeated.
func (j *Job) Close() error {
	j.mu.Lock()
	j.cancel()
	for _, l := range j.listeners {
		l.Close()
	}
	clear(j.listeners)
	j.mu.Unlock()
	openJobs.Delete(peerID(j.ID, j.Rank))
	j.group.Wait()
	return nil
}
