package engine

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/engine/internal/backend"
	"github.com/lbcomm/lbcomm/engine/internal/progress"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/stats"
)

// A member is one rank of a job, with the communicators that it has open.
type member struct {
	rank     int
	config   Config
	endpoint *progress.Endpoint
	carriers backend.Job // nil with the built-in back end

	mu    sync.Mutex // guards comms, every family, and the Comm fields that say so
	comms map[*Comm]struct{}
}

// open makes a communicator of a reserved group. parent is nil for the world.
func (m *member) open(group *progress.Group, parent *Comm, ranks []int, contexts []uint32, s commSettings) *Comm {
	membership := progress.Membership{
		Name: s.name, Rank: slices.Index(ranks, m.rank), Members: ranks, Contexts: contexts,
		TCPOnly: s.transport == tcpOnly, Timeout: s.timeout, Ordered: m.config.Reproducible, Algorithm: m.config.Algorithm,
	}
	c := &Comm{group: group, member: m, settings: s, attachments: make(map[any]call.Closer)}
	if m.carriers != nil && s.transport == anyTransport {
		carrier := m.carriers.Open(group.ID(), membership)
		membership.Carrier, c.attachments[backend.CarrierKey{}] = carrier, carrier
	}
	group.Open(membership)
	c.info = sync.OnceValue(c.describe)
	m.mu.Lock()
	defer m.mu.Unlock()
	if parent != nil {
		c.family = parent.family
	}
	m.comms[c] = struct{}{}
	return c
}

// retire forgets a closed communicator, and returns what is to close with it.
func (m *member) retire(c *Comm) []call.Closer {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.comms, c)
	if c.family != nil {
		c.family.retired = c.family.retired.Add(c.Stats())
	}
	attachments := slices.Collect(maps.Values(c.attachments))
	c.attachments = nil
	return attachments
}

// list returns the open communicators of a family, or with nil, all of them.
func (m *member) list(f *family) []*Comm {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.listLocked(f)
}

func (m *member) listLocked(f *family) []*Comm {
	return slices.DeleteFunc(slices.Collect(maps.Keys(m.comms)), func(c *Comm) bool { return f != nil && c.family != f })
}

func closeAll(comms []*Comm) (err error) {
	for _, c := range comms {
		err = errors.Join(err, c.Close())
	}
	return err
}

// A family implements call.Family.
type family struct {
	member  *member
	retired stats.Snapshot // of the communicators that have closed
}

func (f *family) Stats() stats.Snapshot {
	f.member.mu.Lock()
	defer f.member.mu.Unlock()
	total := stats.Snapshot{}.Add(f.retired)
	for _, c := range f.member.listLocked(f) {
		total = total.Add(c.Stats())
	}
	return total
}

func (f *family) ResetStats() {
	f.member.mu.Lock()
	defer f.member.mu.Unlock()
	f.retired = stats.Snapshot{}
	for _, c := range f.member.listLocked(f) {
		c.group.ResetStats()
	}
}

func (f *family) Abort(cause error) {
	for _, c := range f.member.list(f) {
		c.Abort(cause)
	}
}

func (f *family) Fail(cause error) {
	for _, c := range f.member.list(f) {
		_ = c.group.Fail((*port)(c).blame(cause), "", false)
	}
}

func (f *family) Close() error { return closeAll(f.member.list(f)) }
