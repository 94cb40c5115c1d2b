package engine

import (
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/engine/internal/backend"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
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

	mu    sync.Mutex // guards comms, every family, and the fields of resources that say so
	comms map[*resources]struct{}
}

// open makes a communicator of a reserved group. parent is nil for the world.
func (m *member) open(group *progress.Group, parent *Comm, ranks []int, contexts []uint32, s commSettings) *Comm {
	membership := progress.Membership{
		Name: s.name, Rank: slices.Index(ranks, m.rank), Members: ranks, Contexts: contexts,
		TCPOnly: s.transport == tcpOnly, Timeout: s.timeout, Ordered: m.config.Reproducible, Algorithm: m.config.Algorithm,
	}
	held := &resources{group: group, member: m, attachments: make(map[any]call.Closer)}
	c := &Comm{group: group, member: m, held: held, settings: s}
	if m.carriers != nil && s.transport == anyTransport {
		carrier := m.carriers.Open(group.ID(), membership)
		membership.Carrier, held.attachments[backend.CarrierKey{}] = carrier, carrier
	}
	group.Open(membership)
	c.info = sync.OnceValue(c.describe)
	m.mu.Lock()
	defer m.mu.Unlock()
	if parent != nil { // a rank stays in the job until it closes its world
		held.family, held.cleanup = parent.held.family, runtime.AddCleanup(c, (*resources).collect, held)
	}
	m.comms[held] = struct{}{}
	return c
}

// retire forgets a closed communicator.
func (m *member) retire(c *resources) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.comms, c)
	if c.family != nil {
		c.family.retired = c.family.retired.Add(c.group.Stats())
	}
}

// list returns the open communicators of a family, or with nil, all of them.
func (m *member) list(f *family) []*resources {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.listLocked(f)
}

func (m *member) listLocked(f *family) []*resources {
	return slices.DeleteFunc(slices.Collect(maps.Keys(m.comms)), func(c *resources) bool { return f != nil && c.family != f })
}

func closeAll(comms []*resources) (err error) {
	for _, c := range comms {
		err = errors.Join(err, c.close((*progress.Group).Close))
	}
	return err
}

// A family implements call.Family.
type family struct {
	member  *member
	id      uint32         // the context of its first communicator; never 0
	retired stats.Snapshot // of the communicators that have closed
}

func (f *family) Stats() stats.Snapshot {
	f.member.mu.Lock()
	defer f.member.mu.Unlock()
	total := stats.Snapshot{}.Add(f.retired)
	for _, c := range f.member.listLocked(f) {
		total = total.Add(c.group.Stats())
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

func (f *family) Abort(cause error) { f.fail(aborted(f.member.rank, cause)) }

func (f *family) Fail(cause error) { f.fail(f.member.blame(cause)) }

func (f *family) fail(why *fault.Fault) {
	for _, c := range f.member.list(f) {
		c.group.Abort(why)
	}
	f.member.endpoint.CloseDropped(f.id)
}

func (f *family) Close() error {
	defer f.member.endpoint.CloseDropped(f.id)
	return closeAll(f.member.list(f))
}
