package ipc

import (
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// The errors of Acquire that do not mean that mapping is impossible.
var (
	ErrWithdrawn = errors.New("its owner has freed the memory")
	ErrNoAnswer  = errors.New("the memory's owner does not answer")
)

// askInterval is how often Acquire asks whether to go on waiting.
const askInterval = 10 * time.Millisecond

// A Cache keeps a context's mappings of other processes' allocations until those are
// withdrawn, since making one takes far longer than a small call.
type Cache struct {
	gpu     driver.Context
	readers sync.WaitGroup

	mu      sync.Mutex // guards sources, and the fields of theirs and of Mapping that say so
	sources map[uuid.UUID]*source
}

// source is the connection to one Exporter.
type source struct {
	conn
	mappings map[uint64]*Mapping // by Region.ID, so a reused address misses; guarded by Cache.mu
}

// A Mapping is another process's allocation in this one.
type Mapping struct {
	Base driver.Ptr

	source *source
	id     uint64
	ready  chan struct{} // closed once Base or err is set
	err    error
	users  int // the source's list counts as one; guarded by Cache.mu
}

// NewCache returns an empty Cache.
func NewCache(gpu driver.Context) *Cache { return &Cache{gpu: gpu, sources: map[uuid.UUID]*source{}} }

// Acquire maps an allocation until Release. The first time, it waits for the exporter
// for as long as keepWaiting reports true.
func (c *Cache) Acquire(exporter uuid.UUID, id uint64, keepWaiting func() bool) (*Mapping, error) {
	m, err := c.find(exporter, id)
	if err != nil {
		return nil, err
	}
	if err := m.await(keepWaiting); err != nil {
		c.Release(m)
		return nil, err
	}
	return m, nil
}

func (m *Mapping) await(keepWaiting func() bool) error {
	select {
	case <-m.ready:
		return m.err
	default:
	}
	for {
		select {
		case <-m.ready:
			return m.err
		case <-time.After(askInterval):
			if !keepWaiting() {
				return ErrNoAnswer
			}
		}
	}
}

func (c *Cache) find(exporter uuid.UUID, id uint64) (*Mapping, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sources[exporter]
	if s == nil {
		socket, err := net.Dial("unix", address(exporter)) // which never waits
		if err != nil {
			return nil, err
		}
		s = &source{conn{socket: socket}, map[uint64]*Mapping{}}
		s.send(message{kind: hello, secret: exporter})
		c.sources[exporter] = s
		cores.ReserveProcessor() // withdrawals come while this rank computes or spins
		c.readers.Go(func() { c.read(exporter, s) })
	}
	m := s.mappings[id]
	if m == nil {
		m = &Mapping{source: s, id: id, ready: make(chan struct{}), users: 1}
		s.mappings[id] = m
		s.send(message{kind: request, id: id})
	}
	m.users++
	return m, nil
}

// Release ends a use of m. If m has been withdrawn, the last one unmaps it.
func (c *Cache) Release(m *Mapping) {
	c.mu.Lock()
	m.users--
	last := m.users == 0
	c.mu.Unlock()
	if last && m.err == nil {
		_ = c.gpu.Unimport(m.Base) // it fails only with the context, which the next call reports
		m.source.send(message{kind: unmapped, id: m.id})
	}
}

// read follows an exporter's messages until the connection ends, and then drops its mappings.
func (c *Cache) read(exporter uuid.UUID, s *source) {
	defer s.socket.Close()
	for msg, ok := s.receive(); ok; msg, ok = s.receive() {
		c.mu.Lock()
		m := s.mappings[msg.id]
		c.mu.Unlock()
		if m != nil {
			c.follow(m, msg)
		}
	}
	c.mu.Lock()
	delete(c.sources, exporter)
	left := slices.Collect(maps.Values(s.mappings))
	c.mu.Unlock()
	for _, m := range left {
		c.drop(m, errors.New("the connection to the memory's owner has ended"))
	}
}

func (c *Cache) follow(m *Mapping, msg message) {
	switch msg.kind {
	case grant:
		base, err := c.gpu.Import(msg.handle)
		if err != nil {
			m.source.send(message{kind: unmapped, id: m.id})
			c.drop(m, err)
			return
		}
		m.Base = base
		close(m.ready)
	case unexportable:
		c.drop(m, errors.New("the driver gives the memory's owner no handle for it"))
	default:
		c.drop(m, ErrWithdrawn)
	}
}

// drop takes m off its source's list. Those who are still waiting for it get err.
func (c *Cache) drop(m *Mapping, err error) {
	c.mu.Lock()
	delete(m.source.mappings, m.id)
	c.mu.Unlock()
	select {
	case <-m.ready:
	default:
		m.err = err
		close(m.ready)
	}
	c.Release(m)
}

// Close unmaps everything. No Mapping may be in use.
func (c *Cache) Close() {
	c.mu.Lock()
	for _, s := range c.sources {
		s.interrupt()
	}
	c.mu.Unlock()
	c.readers.Wait()
}
