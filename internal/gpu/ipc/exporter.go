package ipc

import (
	"net"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// checkInterval is how often an Exporter looks for memory that another library has freed.
const checkInterval = 100 * time.Millisecond

// An Exporter serves one context's allocations to the processes that know its id.
type Exporter struct {
	gpu     driver.Context
	id      uuid.UUID
	done    chan struct{}
	workers sync.WaitGroup

	mu       sync.Mutex   // guards the rest
	listener net.Listener // nil until the first Offer
	closed   bool
	conns    map[*conn]struct{}
	exports  map[uint64]*export // by Region.ID
	checking bool               // a goroutine is in watchForeign
}

type export struct {
	driver.Region
	foreign   bool
	importers map[*conn]struct{}
	released  func() // set once it has been withdrawn
}

// NewExporter returns an Exporter that opens its socket when it first has something to offer.
func NewExporter(gpu driver.Context, id uuid.UUID) *Exporter {
	return &Exporter{gpu: gpu, id: id, done: make(chan struct{}), conns: map[*conn]struct{}{}, exports: map[uint64]*export{}}
}

// Offer lets other processes map an exportable region, and reports whether they can. It may
// be repeated. A foreign region is another library's, which frees it without a Withdraw.
func (e *Exporter) Offer(r driver.Region, foreign bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.exports[r.ID] != nil {
		return true
	}
	if e.listener == nil {
		listener, err := net.Listen("unix", address(e.id))
		if err != nil {
			return false
		}
		e.listener = listener
		cores.ReserveProcessor() // requests come while this rank computes or spins
		e.workers.Go(func() { e.accept(listener) })
	}
	e.exports[r.ID] = &export{Region: r, foreign: foreign, importers: map[*conn]struct{}{}}
	if foreign && !e.checking {
		e.checking = true
		e.workers.Go(e.watchForeign)
	}
	return true
}

// Withdraw calls released once no process has the region mapped, which may be at once. It
// never does so after Close. released must not use the Exporter.
func (e *Exporter) Withdraw(id uint64, released func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if x := e.exports[id]; x != nil {
		e.withdrawLocked(x, released)
	} else {
		released()
	}
}

func (e *Exporter) withdrawLocked(x *export, released func()) {
	x.released = released
	for c := range x.importers {
		c.send(message{kind: withdraw, id: x.ID})
	}
	e.unmappedLocked(x, nil)
}

// unmappedLocked notes that c has no mapping of x.
func (e *Exporter) unmappedLocked(x *export, c *conn) {
	delete(x.importers, c)
	if x.released != nil && len(x.importers) == 0 && !e.closed {
		delete(e.exports, x.ID)
		x.released()
	}
}

func (e *Exporter) accept(listener net.Listener) {
	for {
		socket, err := listener.Accept()
		if err == nil {
			e.workers.Go(func() { e.serve(&conn{socket: socket}) })
			continue
		}
		select { // descriptors may have run out
		case <-e.done:
			return
		case <-time.After(checkInterval):
		}
	}
}

func (e *Exporter) serve(c *conn) {
	defer c.socket.Close()
	if !e.join(c) {
		return
	}
	defer e.leave(c)
	if m, ok := c.receive(); !ok || m.kind != hello || m.secret != e.id {
		return
	}
	for m, ok := c.receive(); ok; m, ok = c.receive() {
		e.answer(c, m)
	}
}

func (e *Exporter) join(c *conn) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.conns[c] = struct{}{}
	return !e.closed
}

func (e *Exporter) leave(c *conn) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.conns, c)
	for _, x := range e.exports {
		e.unmappedLocked(x, c)
	}
}

func (e *Exporter) answer(c *conn, m message) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if m.kind == unmapped {
		if x := e.exports[m.id]; x != nil {
			e.unmappedLocked(x, c)
		}
		return
	}
	// The importer must first unmap whatever lay at this address before.
	e.withdrawFreedLocked()
	x := e.exports[m.id]
	if x == nil || x.released != nil {
		c.send(message{kind: unknown, id: m.id})
		return
	}
	handle, err := e.gpu.Export(x.Base)
	if err != nil {
		c.send(message{kind: unexportable, id: m.id})
		return
	}
	x.importers[c] = struct{}{}
	c.send(message{kind: grant, id: m.id, handle: handle})
}

// withdrawFreedLocked withdraws the foreign regions that are gone, and reports whether any is left.
func (e *Exporter) withdrawFreedLocked() (left bool) {
	for _, x := range e.exports {
		if !x.foreign || x.released != nil {
			continue
		}
		if now, err := e.gpu.Describe(x.Base, x.Size); err == nil && now.ID == x.ID {
			left = true
		} else {
			e.withdrawLocked(x, func() {})
		}
	}
	return left
}

func (e *Exporter) watchForeign() {
	for again := true; again; {
		select {
		case <-e.done:
			return
		case <-time.After(checkInterval):
		}
		e.mu.Lock()
		again = e.withdrawFreedLocked()
		e.checking = again
		e.mu.Unlock()
	}
}

// Close ends the connections, upon which the importers unmap all that is left.
func (e *Exporter) Close() {
	e.mu.Lock()
	e.closed = true
	close(e.done)
	if e.listener != nil {
		_ = e.listener.Close() // nothing was written to it
	}
	for c := range e.conns {
		c.interrupt()
	}
	e.mu.Unlock()
	e.workers.Wait()
}
