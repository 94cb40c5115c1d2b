package comm

import (
	"errors"
	"io"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/internal/backend"
	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/core/progress"
)

// A member is one rank of a job, with the communicators that it has open.
type member struct {
	rank     int
	config   config.Config // whose Logger names the rank
	endpoint *progress.Endpoint
	backends backend.Job // nil with the built-in back end
	job      *bootstrap.Job
	arrival  arrival  // as it came to this world
	timeline timeline // set before the user's first call
	validity Validity

	healing sync.Mutex // held during Heal; guards healed
	healed  bool

	mu    sync.Mutex // guards comms, every family, and the fields of resources that say so
	comms map[*resources]struct{}
}

// open makes a communicator of a reserved group. parent is nil for the world.
func (m *member) open(group *progress.Group, parent *Comm, ranks []int, contexts []uint32, s Settings) *Comm {
	c := m.newComm(group, parent, ranks, s)
	c.connect(contexts)
	return c
}

// newComm is open before the members' contexts are known. No call may run until connect.
func (m *member) newComm(group *progress.Group, parent *Comm, ranks []int, s Settings) *Comm {
	group.Open(progress.Membership{
		Name: s.name, Rank: slices.Index(ranks, m.rank), Members: ranks,
		TCPOnly: s.transport == tcpOnly, Timeout: s.timeout, Ordered: s.reproducible, Algorithm: m.config.Algorithm,
	})
	held := &resources{group: group, member: m, attachments: make(map[reflect.Type]io.Closer)}
	c := &Comm{group: group, member: m, held: held, settings: s, usesBackend: m.backends != nil && s.transport == anyTransport}
	c.info = sync.OnceValue(c.describe)
	m.mu.Lock()
	defer m.mu.Unlock()
	if parent != nil { // a rank stays in the job until it closes its world
		held.family, held.cleanup = parent.held.family, runtime.AddCleanup(c, (*resources).collect, held)
	}
	m.comms[held] = struct{}{}
	return c
}

// connect tells the communicator how its members address it, and opens its back end.
func (c *Comm) connect(contexts []uint32) {
	if c.usesBackend {
		c.held.backend = c.member.backends.Open(c.Info(), contexts)
	}
	c.group.Connect(contexts, c.held.backend)
}

// retire forgets a closed communicator.
func (m *member) retire(c *resources) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.comms, c)
	if c.family != nil {
		c.family.retired = c.family.retired.Add(c.statsLocked())
	}
}

// list returns the open communicators of a family, or with nil, all of them.
func (m *member) list(f *Family) []*resources {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.listLocked(f)
}

func (m *member) listLocked(f *Family) []*resources {
	return slices.DeleteFunc(slices.Collect(maps.Keys(m.comms)), func(c *resources) bool { return f != nil && c.family != f })
}

func closeAll(comms []*resources) (err error) {
	for _, c := range comms { // first, as the calls on one may be queued behind those on another
		c.prepareToClose()
	}
	for _, c := range comms {
		err = errors.Join(err, c.close((*progress.Group).Close))
	}
	return err
}
