package fakegpu

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/libnccl"
)

// ncclGroup is the ranks that joined with one id.
type ncclGroup struct {
	ranks, joined int
	mail          map[[2]int][][]byte // by sender and receiver
}

type ncclComm struct {
	*Machine
	group   *ncclGroup
	rank    int
	thread  int
	blocked bool // its thread is in Queue or StreamDone
	aborted bool
	err     error
}

// Load is part of libnccl.Library.
func (*Machine) Load() error { return nil }

// NewID is part of libnccl.Library.
func (m *Machine) NewID() (id libnccl.ID, err error) {
	defer m.lock()()
	m.serial++
	id.Words[0] = m.serial
	m.groups[m.serial] = &ncclGroup{mail: map[[2]int][][]byte{}}
	return id, nil
}

// Join is part of libnccl.Library.
func (m *Machine) Join(id libnccl.ID, rank, ranks int) (libnccl.Comm, error) {
	defer m.lock()()
	g := m.groups[id.Words[0]]
	if g == nil {
		return nil, errors.New("unknown NCCL id")
	}
	m.create()
	g.ranks, g.joined = ranks, g.joined+1
	m.counts.NCCLJoins++
	thread := threadID()
	if thread != 0 && m.threads[thread] {
		m.counts.Misuses++
	}
	m.threads[thread] = true
	return &ncclComm{Machine: m, group: g, rank: rank, thread: thread}, nil
}

// checkThread stands for the thread-local storage of NCCL before version 2.27.
func (n *ncclComm) checkThread() {
	if threadID() != n.thread || n.aborted {
		n.counts.Misuses++
	}
}

func (n *ncclComm) State() error {
	runtime.Gosched()
	defer n.lock()()
	n.checkThread()
	if n.group.joined < n.group.ranks {
		return libnccl.ErrInProgress
	}
	return n.err
}

func (n *ncclComm) Abort() error {
	n.mu.Lock()
	if !n.blocked { // only another thread can end a call that blocks
		n.checkThread()
	}
	n.aborted = true
	n.counts.NCCLAborts++
	n.mu.Unlock()
	if n.BlockingNCCL != nil {
		<-n.BlockingNCCL
	}
	defer n.lock()()
	delete(n.threads, n.thread)
	n.counts.Live--
	return nil
}

// block returns once n has been aborted.
func (n *ncclComm) block() error {
	for aborted := false; !aborted; time.Sleep(time.Millisecond) {
		n.mu.Lock()
		n.blocked, aborted = true, n.aborted
		n.mu.Unlock()
	}
	return errors.New("NCCL was aborted")
}

// Queue makes a kernel that mails its input to the peers, and waits for theirs.
func (n *ncclComm) Queue(ops []libnccl.Op, s driver.Stream) error {
	if n.BlockingNCCL != nil {
		return n.block()
	}
	c := n.ownerOf(s)
	n.mu.Lock()
	n.checkThread()
	c.ncclKernels++
	c.counts.NCCLKernels++
	c.streams[s].nccl = n
	n.mu.Unlock()
	mailed := false
	return c.queue(s, func() bool {
		if !mailed {
			for _, op := range ops {
				n.send(c, op)
			}
			mailed = true
		}
		for !n.HangNCCL && len(ops) > 0 && n.receive(c, ops[0]) {
			ops = ops[1:]
		}
		if len(ops) > 0 && !n.aborted {
			return false
		}
		c.ncclKernels--
		return true
	})
}

func (m *Machine) ownerOf(s driver.Stream) *context {
	defer m.lock()()
	return m.contexts[slices.IndexFunc(m.contexts, func(c *context) bool { return c.streams[s] != nil })]
}

// talks reports whether data goes between two ranks in op, which rank self makes.
func talks(op libnccl.Op, self, from, to int) bool {
	switch op.Verb {
	case call.Send:
		return from == self && to == op.Peer
	case call.Recv:
		return to == self && from == op.Peer
	case call.Broadcast:
		return from == op.Peer
	case call.Reduce:
		return to == op.Peer
	default:
		return true
	}
}

func (n *ncclComm) send(c *context, op libnccl.Op) {
	size := op.Count * op.Type.Size()
	for to := range n.group.ranks {
		if src, key := op.Src, [2]int{n.rank, to}; talks(op, n.rank, n.rank, to) {
			if op.Verb == call.ReduceScatter {
				src += driver.Ptr(to * size)
			}
			n.group.mail[key] = append(n.group.mail[key], bytes.Clone(c.bytes(src, size)))
		}
	}
}

func (n *ncclComm) receive(c *context, op libnccl.Op) bool {
	var keys [][2]int
	for from := range n.group.ranks {
		if key := [2]int{from, n.rank}; talks(op, n.rank, from, n.rank) {
			if len(n.group.mail[key]) == 0 {
				return false
			}
			keys = append(keys, key)
		}
	}
	var blocks [][]byte
	for _, key := range keys {
		block := n.group.mail[key][0]
		blocks, n.group.mail[key] = append(blocks, block), n.group.mail[key][1:]
		if len(block) != op.Count*op.Type.Size() {
			n.err = fmt.Errorf("%v got %d bytes", op, len(block))
			return false
		}
	}
	if len(blocks) == 0 {
		return true
	}
	result := slices.Concat(blocks...)
	if op.Verb.Reduces() {
		slices.Reverse(blocks) // NCCL keeps to no order
		result = fold(op.Type, op.Op, blocks, len(blocks))
		n.counts.NCCLReductions++
	}
	copy(c.bytes(op.Dst, len(result)), result)
	return true
}
