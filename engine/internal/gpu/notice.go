package gpu

import (
	"errors"
	"sync"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/engine/internal/cudriver"
)

// notice tells peers where a rank's buffers are, and that they are ready. It
// crosses the wire as it lies in memory.
type notice struct {
	GPU, Space uuid.UUID
	Loan       uint64
	Private    uint64 // 1 if other processes cannot map the buffers
	Freed      freeLog
	Dst, Src   address
}

// address is a Buffer in its owner's process. Ptr is 0 if it is empty.
type address struct {
	Ptr, Base cudriver.Ptr
	Size, ID  uint64
	Handle    cudriver.IPCHandle
}

// announce lends dst and src to the peers. The caller must recall the loan.
func (c *Card) announce(dst, src Buffer, export bool) notice {
	n := notice{GPU: c.UUID(), Space: c.space, Loan: c.loans.lend()}
	c.memory.mu.Lock()
	defer c.memory.mu.Unlock()
	n.Freed = c.memory.freed
	describe := func(b Buffer) address {
		a := b.owner
		if a == nil {
			return address{}
		}
		if export && a.Exportable && !a.exported {
			handle, err := c.Export(a.Base)
			a.handle, a.exported = handle, err == nil
		}
		if !export || !a.exported {
			n.Private = 1
		}
		return address{b.Ptr, a.Base, uint64(a.Size), a.ID, a.handle}
	}
	n.Dst, n.Src = describe(dst), describe(src)
	return n
}

// reaches reports whether n's rank can use the buffers of peer, which is on its node.
func (n *notice) reaches(peer *notice) bool {
	return n.GPU == peer.GPU && (n.Space == peer.Space || peer.Private == 0)
}

// errRecalled says that a peer's call has failed, and its memory is its user's again.
var errRecalled = errors.New("the peer has left the call")

// visit is a rank's use of its peers' buffers.
type visit struct {
	card     *Card
	borrowed []*sync.WaitGroup
	mapped   []*mapping
}

// enter returns the addresses of a peer's buffers in this process. They are
// valid until leave.
func (v *visit) enter(peer *notice) (dst, src cudriver.Ptr, err error) {
	if peer.Space == v.card.space {
		loan := v.card.loans.borrow(peer.Loan)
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

func (v *visit) mapBuffer(peer *notice, a *address) (cudriver.Ptr, error) {
	if a.Ptr == 0 {
		return 0, nil
	}
	m, err := v.card.imports.acquire(peer, a)
	if err != nil {
		return 0, err
	}
	v.mapped = append(v.mapped, m)
	return m.base + (a.Ptr - a.Base), nil
}

func (v *visit) leave() {
	for _, loan := range v.borrowed {
		loan.Done()
	}
	for _, m := range v.mapped {
		v.card.imports.release(m)
	}
}

// loans keeps a rank whose call fails from returning while another rank of its
// process has a kernel running on its buffers.
type loans struct {
	mu   sync.Mutex
	last uint64
	open map[uint64]*sync.WaitGroup // counts the borrowers
}

func (l *loans) lend() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = map[uint64]*sync.WaitGroup{}
	}
	l.last++
	l.open[l.last] = new(sync.WaitGroup)
	return l.last
}

// borrow returns nil if the loan has been recalled.
func (l *loans) borrow(id uint64) *sync.WaitGroup {
	l.mu.Lock()
	defer l.mu.Unlock()
	borrowers := l.open[id]
	if borrowers != nil {
		borrowers.Add(1)
	}
	return borrowers
}

// recall ends a loan, and waits for its borrowers.
func (l *loans) recall(id uint64) {
	l.mu.Lock()
	borrowers := l.open[id]
	delete(l.open, id)
	l.mu.Unlock()
	borrowers.Wait()
}
