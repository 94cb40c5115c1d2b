// Package progress orders one rank's calls, executes its collectives, matches its
// messages, and waits for them.
//
// An operation is a resumable state machine. Whoever waits for one advances all of
// them, on its own goroutine; a background goroutine does so when nobody waits.
//
// One mutex, the Endpoint's, guards everything in this package and in package link.
// Exported methods take it. Unexported ones expect it to be held, and return with it
// held, unless they say otherwise.
package progress

import (
	"context"
	"net"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap"
	"github.com/lbcomm/lbcomm/internal/core/link"
	"github.com/lbcomm/lbcomm/internal/core/meter"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/core/progress/backoff"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/core/watch/health"
	"github.com/lbcomm/lbcomm/internal/future"
	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// Options are an Endpoint's settings.
type Options struct {
	Logger    *zap.Logger
	WarnAfter time.Duration // not positive for never
	Patience  watch.Patience
}

// Endpoint is one rank of a job. It lasts until its last Group closes.
type Endpoint struct {
	job        *bootstrap.Job
	links      *link.Table
	monitor    *health.Monitor
	watch      watch.Job
	cancel     context.CancelFunc // ends watch.Context, and so the workers
	workers    sync.WaitGroup
	stopStatus func()
	backoff    backoff.Backoff
	tracer     *trace.Recorder // nil unless the job is traced; set before the user's first call
	healed     context.Context
	noteHealed context.CancelFunc

	mu          sync.Mutex
	groups      map[uint32]*Group // by context
	groupsByID  map[uint64]*Group
	lastContext uint32
	dropped     drops
	lost        []*health.Loss
	cause       cause
	checks      watch.Budget

	runnable        []*Group // those that the next sweep advances
	progressed      bool     // the current sweep has changed an operation
	backendRequests int      // payloads that a back end is moving
	unwatched       []*op    // requests whose context is not being watched yet
	waiters
	background

	clock    meter.Clock
	futures  future.Slab
	spareOps []*op
	scratch  [][]byte
}

const (
	// FirstContext is the context of every rank's first Group.
	FirstContext = 1
	// worldID names that group in news of its failure.
	worldID = 1
)

// New starts the rank that job describes, and returns its first Group, still to be opened.
func New(job *bootstrap.Job, options Options) (*Endpoint, *Group) {
	e := &Endpoint{job: job, groups: make(map[uint32]*Group), groupsByID: make(map[uint64]*Group), dropped: make(drops)}
	e.wakeWaiter, e.wakeBackground = make(chan struct{}, 1), make(chan struct{}, 1)
	e.healed, e.noteHealed = context.WithCancel(context.Background())
	e.takeOver = time.NewTimer(takeOverAfter)
	e.links = link.NewTable(job, (*linkOwner)(e), options.Logger)
	e.monitor = health.New(job.Rank, len(job.Peers), e.links.DialHealth, (*healthHandler)(e))
	e.watch = watch.Job{Rank: job.Rank, Peers: e.monitor, Patience: options.Patience.OrDefault(), Logger: options.Logger, WarnAfter: options.WarnAfter}
	e.watch.LocalPIDs = job.LocalPIDs()
	e.watch.Context, e.cancel = context.WithCancel(context.Background())
	goroutines := 0
	for rank := range job.Peers {
		if e.links.InProcess(rank) {
			goroutines++
		}
	}
	e.backoff.SetGoroutineRanks(goroutines)
	world := e.reserve(worldID)
	job.Serve(e.links.Accept)
	e.workers.Go(e.runBackground)
	e.stopStatus = jobenv.ServeStatus(e.status)
	return e, world
}

// Watch returns once this rank's death would be noticed, or when ctx ends, with
// the ranks that have not answered.
func (e *Endpoint) Watch(ctx context.Context) (missing []int) {
	return e.monitor.Watch(ctx, func(rank int) bool { return !e.links.InProcess(rank) })
}

// Peers returns the job's ranks.
func (e *Endpoint) Peers() []bootstrap.Peer { return e.job.Peers }

// Alloc returns size bytes that peers on this node can read.
func (e *Endpoint) Alloc(size int) ([]byte, error) { return e.links.Alloc(size) }

// Free releases what Alloc returned, even after the Endpoint has ended.
func (e *Endpoint) Free(b []byte) error { return e.links.Free(b) }

// linkOwner is an Endpoint as a link.Owner.
type linkOwner Endpoint

func (o *linkOwner) Lock()                                { o.mu.Lock() }
func (o *linkOwner) Unlock()                              { o.mu.Unlock() }
func (o *linkOwner) Wake()                                { (*Endpoint)(o).wake() }
func (o *linkOwner) HasGone(rank int) bool                { return (*Endpoint)(o).hasGone(rank) }
func (o *linkOwner) AcceptHealth(conn net.Conn, from int) { o.monitor.Accept(conn, from) }

// A rank reserves a context before any other learns of it, so an unknown one
// belongs to a group that has closed.
func (o *linkOwner) ChannelFor(l *link.Link, context uint32) *link.Channel {
	g := o.groups[context]
	if g == nil {
		return nil
	}
	return &g.peerOver(l).Channel
}
