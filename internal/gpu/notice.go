package gpu

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/google/uuid"
)

// notice tells peers where a rank's buffers are, and that they are ready. It
// crosses the wire as it lies in memory.
type notice struct {
	GPU, Space uuid.UUID
	Loan       claim
	Private    bool // other processes cannot map the buffers
	Again      bool // the rank wants fresher notices
	Freed      freeLog
	Dst, Src   address
}

// address is a Buffer in its owner's process. Ptr is 0 if it is empty.
type address struct {
	Ptr, Base driver.Ptr
	Size, ID  uint64
	Handle    driver.IPCHandle
}

// announce lends dst and src to the peers. The caller must recall l.
func (c *Context) announce(l *loan, dst, src Buffer, export bool) notice {
	n := notice{GPU: c.UUID(), Space: c.space, Loan: claim{l.id, l.round}, Freed: c.memory.freeLog()}
	dstShared, srcShared := dst.describe(&n.Dst, export), src.describe(&n.Src, export)
	n.Private = !dstShared || !srcShared
	return n
}

// describe reports whether other processes can map b.
func (b Buffer) describe(out *address, export bool) bool {
	a := b.owner
	if a == nil {
		return true
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if export && a.Exportable && !a.exported {
		handle, err := a.gpu.Export(a.Base)
		a.handle, a.exported = handle, err == nil
	}
	*out = address{b.Ptr, a.Base, uint64(a.Size), a.ID, a.handle}
	return export && a.exported
}

// reaches reports whether n's rank can use the buffers of peer, which is on its node.
func (n *notice) reaches(peer *notice) bool {
	return n.GPU == peer.GPU && (n.Space == peer.Space || !peer.Private)
}

// errRecalled says that a peer's call has failed, and its memory is its user's again.
var errRecalled = errors.New("the peer has left the call")

// visit is a rank's use of its peers' buffers.
type visit struct {
	gpu      *Context
	borrowed []*loan
	mapped   []*mapping
}

// enter returns the addresses of a peer's buffers in this process. They are
// valid until leave.
func (v *visit) enter(peer *notice) (dst, src driver.Ptr, err error) {
	if peer.Space == v.gpu.space {
		loan := peer.Loan.borrow()
		if loan == nil {
			return 0, 0, errRecalled
		}
		v.borrowed = append(v.borrowed, loan)
		return peer.Dst.Ptr, peer.Src.Ptr, nil
	}
	if dst, err = v.mapBuffer(peer, &peer.Dst); err == nil {
		src, err = v.mapBuffer(peer, &peer.Src)
	}
	return dst, src, err
}

func (v *visit) mapBuffer(peer *notice, a *address) (driver.Ptr, error) {
	if a.Ptr == 0 {
		return 0, nil
	}
	m, err := v.gpu.imports.acquire(peer, a)
	if err != nil {
		return 0, err
	}
	v.mapped = append(v.mapped, m)
	return m.base + (a.Ptr - a.Base), nil
}

func (v *visit) leave() {
	for _, loan := range v.borrowed {
		loan.mu.Unlock()
	}
	for _, m := range v.mapped {
		v.gpu.imports.release(m)
	}
	v.borrowed, v.mapped = v.borrowed[:0], v.mapped[:0]
}

// A loan keeps a rank whose call fails from returning while another rank of its
// process has a kernel running on its buffers. One serves call after call.
type loan struct {
	mu    sync.Mutex // held by the borrower
	round uint32     // advances with each recall
	id    uint32
}

// claim names one round of a loan.
type claim struct{ ID, Round uint32 }

// loans has the open loans of the process by id. It is written far less than read.
var (
	loans    sync.Map
	lastLoan atomic.Uint32
)

func openLoan() *loan {
	l := &loan{id: lastLoan.Add(1)}
	loans.Store(l.id, l)
	return l
}

// recall waits for the borrower, and voids the claims so far.
func (l *loan) recall() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.round++
}

func (l *loan) close() {
	l.recall()
	loans.Delete(l.id)
}

// borrow returns the loan locked, or nil if it has been recalled.
func (c claim) borrow() *loan {
	found, open := loans.Load(c.ID)
	if !open {
		return nil
	}
	l := found.(*loan)
	if l.mu.Lock(); l.round != c.Round {
		l.mu.Unlock()
		return nil
	}
	return l
}
