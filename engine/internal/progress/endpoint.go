// Package progress runs one rank's operations over its links.
//
// An operation is a resumable state machine. Whoever waits for one advances all
// of them, on its own goroutine; a background goroutine does so when nobody
// waits. One mutex, the Endpoint's, guards everything in this package, and
// unexported methods expect it to be held unless they say otherwise.
package progress

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/engine/internal/bootstrap"
	"github.com/lbcomm/lbcomm/engine/internal/fault"
	"github.com/lbcomm/lbcomm/engine/internal/health"
	"github.com/lbcomm/lbcomm/engine/internal/transport"
	"github.com/lbcomm/lbcomm/engine/internal/transport/shm"
	"github.com/lbcomm/lbcomm/engine/internal/transport/tcp"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/trace"
)

// Options are an Endpoint's settings.
type Options struct {
	Logger    *zap.Logger
	WarnAfter time.Duration // not positive for never
	// Explain turns a fault on the named communicator into the user's error.
	Explain func(comm string, f *fault.Fault) error
}

// Endpoint is one rank of a job. It lasts until its last Group closes.
type Endpoint struct {
	Options
	job         *bootstrap.Job
	monitor     *health.Monitor
	shm         *shm.Sender
	tcp         *tcp.Network
	ctx         context.Context // ends the workers
	cancel      context.CancelFunc
	workers     sync.WaitGroup
	stopStatus  func()
	warnedOfTCP sync.Once

	waiters                     atomic.Int32
	wakeWaiters, wakeBackground chan struct{}
	pace                        pace
	tracer                      *trace.Recorder // nil unless the job is traced; set before the user's first call

	mu          sync.Mutex
	groups      map[uint32]*Group // by context
	lastContext uint32
	dropped     drops
	lost        []*health.Loss
	cause       cause
	awaited     []*op // those that a goroutine is blocked on
	links       map[linkKey]*link
	open        []*link   // those that can carry frames
	busy        []*Group  // those with an operation to advance
	unflushed   []*link   // those that hold back output
	owing       []*stream // those that could not return credit
	moved       bool      // the current pass has changed something
	flights     int       // payloads in a Carrier's hands
	frame       transport.Frame
	staged      uint64 // frames so far
	locatedFor  int    // calls in lockstep until the rank asks where it runs
	spareOps    []*op
	scratch     [][]byte
}

const (
	// FirstContext is the context of every rank's first Group.
	FirstContext = 1
	// worldID names that group in news of its failure.
	worldID = 1
)

// New starts the rank that job describes, and returns its first Group, still to
// be opened.
func New(job *bootstrap.Job, options Options) (*Endpoint, *Group) {
	e := &Endpoint{
		Options: options, job: job,
		wakeWaiters: make(chan struct{}, 1), wakeBackground: make(chan struct{}, 1),
		groups: make(map[uint32]*Group), links: make(map[linkKey]*link), dropped: make(drops),
	}
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.shm, e.tcp = shm.NewSender(e.wake, e.Logger), tcp.NewNetwork(e.wake)
	e.monitor = health.New(job.Rank, len(job.Peers), e.dialHealth, (*witness)(e))
	goroutines := 0
	for rank := range job.Peers {
		if e.inProcess(rank) {
			goroutines++
		}
	}
	e.pace.sharesProcess = goroutines > 1
	e.pace.hasSpareCores = goroutines > 1 && 2*goroutines <= runtime.GOMAXPROCS(0)
	world := e.reserve(worldID)
	job.Serve(e.accept)
	e.workers.Go(e.background)
	e.stopStatus = jobenv.ServeStatus(e.status)
	return e, world
}

// Watch returns once this rank's death would be noticed, or when ctx ends, with
// the ranks that have not answered.
func (e *Endpoint) Watch(ctx context.Context) (missing []int) {
	return e.monitor.Watch(ctx, func(rank int) bool { return !e.inProcess(rank) })
}

// Peers returns the job's ranks.
func (e *Endpoint) Peers() []bootstrap.Peer { return e.job.Peers }

func (e *Endpoint) inProcess(rank int) bool {
	return e.job.Peers[rank].Process == e.job.Peers[e.job.Rank].Process
}

// FailLike fails all of e's groups and tells nobody: with the fault that culprit
// knows for the same communicator if there is one, and otherwise with f.
func (e *Endpoint) FailLike(culprit *Endpoint, f *fault.Fault) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, g := range e.groups {
		if known := culprit.monitor.Fault(g.id); known != nil {
			g.fail(known)
		} else {
			g.fail(f)
		}
	}
}
