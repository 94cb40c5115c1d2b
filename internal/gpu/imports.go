package gpu

import (
	"sync"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"

	"github.com/google/uuid"
)

// freeLog names the exported allocations that a process freed last. It travels
// with every call, because a peer's mapping keeps freed memory in use.
type freeLog struct {
	Count uint64
	IDs   [7]uint64 // the one freed as number k is at k mod 7
}

func (l freeLog) with(id uint64) *freeLog {
	l.IDs[l.Count%uint64(len(l.IDs))] = id
	l.Count++
	return &l
}

// maxMappings bounds the mappings of one process's memory. It matters for other
// libraries' allocations, whose end no freeLog tells.
const maxMappings = 512

// imports caches a Context's mappings of other processes' allocations, since
// making one takes far longer than a small call.
type imports struct {
	ctx driver.Context

	mu        sync.Mutex
	exporters map[uuid.UUID]*exporter // by space
	clock     uint64
}

type exporter struct {
	freed    uint64              // how much of its freeLog has been applied
	mappings map[uint64]*mapping // by Region.ID, so a reused address misses
}

type mapping struct {
	remote  driver.Region
	base    driver.Ptr
	users   int
	lastUse uint64
}

// forget drops the mappings of what a process has freed.
func (im *imports) forget(space uuid.UUID, log *freeLog) {
	im.mu.Lock()
	defer im.mu.Unlock()
	e := im.exporters[space]
	if e == nil || log.Count <= e.freed {
		return
	}
	if kept := uint64(len(log.IDs)); log.Count-e.freed > kept {
		im.drop(e, func(*mapping) bool { return true })
	} else {
		for k := e.freed; k < log.Count; k++ {
			im.drop(e, func(m *mapping) bool { return m.remote.ID == log.IDs[k%kept] })
		}
	}
	e.freed = log.Count
}

// acquire maps one of n's buffers until release.
func (im *imports) acquire(n *notice, a *address) (*mapping, error) {
	im.mu.Lock()
	defer im.mu.Unlock()
	e := im.exporters[n.Space]
	if e == nil {
		if im.exporters == nil {
			im.exporters = map[uuid.UUID]*exporter{}
		}
		e = &exporter{freed: n.Freed.Count, mappings: map[uint64]*mapping{}}
		im.exporters[n.Space] = e
	}
	m := e.mappings[a.ID]
	if m == nil {
		m = &mapping{remote: driver.Region{Base: a.Base, Size: int(a.Size), ID: a.ID}}
		if err := im.open(e, m, a.Handle); err != nil {
			return nil, err
		}
	}
	im.clock++
	m.users, m.lastUse = m.users+1, im.clock
	return m, nil
}

func (im *imports) open(e *exporter, m *mapping, handle driver.IPCHandle) (err error) {
	// What lay at these addresses has been freed.
	im.drop(e, func(old *mapping) bool {
		return old.remote.Base < m.remote.Base+driver.Ptr(m.remote.Size) && m.remote.Base < old.remote.Base+driver.Ptr(old.remote.Size)
	})
	if len(e.mappings) >= maxMappings {
		im.drop(e, func(old *mapping) bool { return im.clock-old.lastUse >= maxMappings/2 })
	}
	if m.base, err = im.ctx.Import(handle); err != nil {
		// The driver maps small allocations together with their neighbours, so a
		// stale mapping can be in the way without overlapping.
		for _, each := range im.exporters {
			im.drop(each, func(*mapping) bool { return true })
		}
		if m.base, err = im.ctx.Import(handle); err != nil {
			return err
		}
	}
	e.mappings[m.remote.ID] = m
	return nil
}

func (im *imports) release(m *mapping) {
	im.mu.Lock()
	defer im.mu.Unlock()
	m.users--
}

// dropIdle drops every mapping that no call is using.
func (im *imports) dropIdle() {
	im.mu.Lock()
	defer im.mu.Unlock()
	for space, e := range im.exporters {
		if im.drop(e, func(*mapping) bool { return true }); len(e.mappings) == 0 {
			delete(im.exporters, space)
		}
	}
}

// drop unmaps those of e's idle mappings that are stale. The caller holds mu.
func (im *imports) drop(e *exporter, stale func(*mapping) bool) {
	for id, m := range e.mappings {
		if m.users == 0 && stale(m) {
			delete(e.mappings, id)
			_ = im.ctx.Unimport(m.base) // it fails only with the context, which the next call reports
		}
	}
}
