package launch

import (
	"context"
	"encoding/gob"
	"net"
	"sync"
	"time"

	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// nodeTime bounds each wait for another node's launcher.
const nodeTime = 5 * time.Second

// A budget counts a job's restarts. With several nodes, node 0 keeps the count, and the others
// connect to it in the background, so that no node's ranks wait for that. The same connections
// spread the news of a rank that has ended for good.
type budget struct {
	job   Job
	exits chan jobenv.Exit // yields the first that another node has told of
	close func()

	asking sync.Mutex // held from a question until its answer

	mu      sync.Mutex    // guards the rest
	changed chan struct{} // closed and replaced whenever the rest may have changed
	used    int
	gone    *jobenv.Exit // the first, on any node
	peers   map[net.Conn]*gob.Encoder
	met     map[int]bool // the nodes that have been connected
	asked   int          // the number of the last question
	answer  *grant
}

// A message goes between node 0 and another. The other starts, with one that has only its Node.
type message struct {
	Node   int // the sender's
	Used   int
	Gone   *jobenv.Exit
	Serial int    // of a question for a restart, and of its answer; otherwise 0
	Answer *grant // nil in a question
}

// A grant is the budget's answer.
type grant struct {
	Number, Limit int  // Number counts from 1, and is 0 if no restart is left
	alone         bool // node 0 could not be asked
}

func (j Job) sharesBudget() bool { return j.Restarts > 0 && j.Nodes > 1 }

func openBudget(job Job) (*budget, error) {
	b := &budget{
		job: job, exits: make(chan jobenv.Exit, 1), close: func() {},
		changed: make(chan struct{}), peers: map[net.Conn]*gob.Encoder{}, met: map[int]bool{},
	}
	if !job.sharesBudget() {
		return b, nil
	}
	cfg, err := config.Config{Rank: job.NodeRank, Size: job.Nodes, Addr: job.Addr}.Resolve()
	if err != nil {
		return nil, err
	}
	b.close, err = bootstrap.ConnectLaunchers(cfg.BootstrapOptions(), b.serve)
	return b, err
}

// update changes b under its lock, and wakes those who wait.
func (b *budget) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	close(b.changed)
	b.changed = make(chan struct{})
}

// await waits until a condition, which runs under b's lock, holds, but for nodeTime at most.
func (b *budget) await(ctx context.Context, holds func() bool) {
	ctx, cancel := context.WithTimeout(ctx, nodeTime)
	defer cancel()
	for ctx.Err() == nil {
		b.mu.Lock()
		done, changed := holds(), b.changed
		b.mu.Unlock()
		if done {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// serve talks to another launcher until the connection ends.
func (b *budget) serve(conn net.Conn) {
	in, out := gob.NewDecoder(conn), gob.NewEncoder(conn)
	if b.job.NodeRank != 0 && out.Encode(message{Node: b.job.NodeRank}) != nil {
		return
	}
	defer b.update(func() { delete(b.peers, conn) })
	for admitted := true; admitted; {
		var m message
		if in.Decode(&m) != nil {
			return
		}
		b.update(func() {
			admitted = b.peers[conn] != nil || b.admitLocked(conn, out, m.Node)
			if admitted {
				b.receiveLocked(conn, m)
			}
		})
	}
}

// admitLocked refuses a node that comes back once this job is ending. It is running the next job at
// the same address, which must not get this one's news.
func (b *budget) admitLocked(conn net.Conn, out *gob.Encoder, node int) bool {
	if b.met[node] && b.gone != nil {
		return false
	}
	b.peers[conn], b.met[node] = out, true
	b.sendLocked(conn, message{})
	return true
}

func (b *budget) receiveLocked(from net.Conn, m message) {
	b.used = max(b.used, m.Used)
	if m.Gone != nil && b.gone == nil {
		b.gone = m.Gone
		b.exits <- *m.Gone
		b.broadcastLocked(message{})
	}
	switch {
	case m.Serial == 0:
	case m.Answer == nil:
		b.sendLocked(from, message{Serial: m.Serial, Answer: new(b.takeLocked())})
	case m.Serial == b.asked:
		b.answer = m.Answer
	}
}

// sendLocked adds the news to a message. A job sends too few of them to fill a socket's buffer.
func (b *budget) sendLocked(to net.Conn, m message) {
	m.Node, m.Used, m.Gone = b.job.NodeRank, b.used, b.gone
	_ = to.SetWriteDeadline(time.Now().Add(nodeTime))
	if b.peers[to].Encode(m) != nil {
		_ = to.Close() // which ends its serve
	}
}

func (b *budget) broadcastLocked(m message) {
	for conn := range b.peers {
		b.sendLocked(conn, m)
	}
}

func (b *budget) takeLocked() grant {
	if b.used >= b.job.Restarts {
		return grant{Limit: b.job.Restarts}
	}
	b.used++
	b.broadcastLocked(message{})
	return grant{Number: b.used, Limit: b.job.Restarts}
}

// take asks for one restart. If node 0 does not answer, this node goes by the last count that
// it has heard: node 0 itself may have been lost, and be on its way back.
func (b *budget) take(ctx context.Context) (g grant) {
	if b.job.NodeRank == 0 {
		b.update(func() { g = b.takeLocked() })
		return g
	}
	b.await(ctx, func() bool { return b.met[0] })
	b.asking.Lock()
	defer b.asking.Unlock()
	b.update(func() {
		b.asked, b.answer = b.asked+1, nil
		b.broadcastLocked(message{Serial: b.asked})
	})
	b.await(ctx, func() bool { return b.answer != nil || len(b.peers) == 0 })
	b.update(func() {
		if b.answer != nil {
			g = *b.answer
			return
		}
		g = b.takeLocked()
		g.alone = true
	})
	return g
}

// announce tells the other nodes of a rank that has ended for good, unless they know of one.
func (b *budget) announce(gone jobenv.Exit) {
	b.update(func() {
		if b.gone == nil {
			b.gone = &gone
			b.broadcastLocked(message{})
		}
	})
}

// awaitPeers follows the end of this node's ranks. Node 0 serves the others until they have ended
// too, and another node waits until its news has gone out.
func (b *budget) awaitPeers(ctx context.Context) {
	switch {
	case !b.job.sharesBudget():
	case b.job.NodeRank == 0:
		b.await(ctx, func() bool { return len(b.met) >= b.job.Nodes-1 && len(b.peers) == 0 })
	default:
		b.await(ctx, func() bool { return b.met[0] })
	}
}
