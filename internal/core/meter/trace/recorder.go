package trace

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"go.uber.org/zap"
)

const (
	// capacity is how many records may wait for the file.
	capacity = 8192
	// batchBytes is how much text is written under one lock.
	batchBytes = 1 << 20
	// maxText is the length to which names and errors are cut.
	maxText = 1024
	// lag is the longest that a record waits while the file keeps up.
	lag = 100 * time.Millisecond
	// writeWait is how long a rank waits for a file that falls behind.
	writeWait = time.Second
)

// Options say whose trace a Recorder writes, and where.
type Options struct {
	Path       string // in which %r stands for Rank and %h for Host
	Job        uuid.UUID
	Continues  uuid.UUID // the ID of a trace to add to, instead of replacing it; may be zero
	Rank, Size int
	Host       string
	Offset     time.Duration // from Now to rank 0's Now
	Logger     *zap.Logger
}

// A record is a call, unless one of the other fields is set.
type record struct {
	Call
	isMember bool // of Comm
	isSpan   bool
	track    int           // of a span
	traffic  map[int]int64 // bytes sent since the last such record, by peer
}

// Recorder writes one rank's part of a trace, on a goroutine of its own. It is
// safe for concurrent use. A file that fails costs the job one warning.
type Recorder struct {
	log  *zap.Logger
	id   uuid.UUID
	salt uint64 // tells this job's communicators from another's in the same trace

	filled  chan struct{}      // queue is half full
	emptied chan struct{}      // the writer has taken queue
	flushes chan chan struct{} // requests, each closed when it has been served
	stop    context.CancelFunc
	stopped chan struct{}
	dropped atomic.Int64 // since the last write

	mu         sync.Mutex // guards the three below
	queue      []record
	stuck      bool   // a caller has timed out on the writer, which has not taken the queue since
	spanTracks []bool // whether each is taken

	// Only the writer uses these.
	file    *file // nil once it has failed
	encoder encoder
	stall   stall
	spare   []record
}

// Open joins the trace of a job whose ranks are all in this process.
func Open(o Options) (*Recorder, error) {
	f, err := join(expand(o.Path, o.Rank, o.Host), o.Job, isPerRank(o.Path))
	if err != nil {
		return nil, err
	}
	return start(o, f), nil
}

// OpenTogether joins the trace of any job, all of whose ranks call it at once.
func OpenTogether(o Options, allGather AllGather) (*Recorder, error) {
	f, err := joinTogether(o, allGather)
	if err != nil {
		return nil, err
	}
	return start(o, f), nil
}

func start(o Options, f *file) *Recorder {
	ctx, stop := context.WithCancel(context.Background())
	r := &Recorder{
		log: o.Logger, id: f.id, salt: binary.LittleEndian.Uint64(o.Job[:]), file: f, encoder: encoder{rank: o.Rank, offset: o.Offset},
		filled: make(chan struct{}, 1), emptied: make(chan struct{}, 1), flushes: make(chan chan struct{}),
		stop: stop, stopped: make(chan struct{}),
	}
	r.encoder.metadata("process_name", 0, args{Name: fmt.Sprintf("rank %d on %s", o.Rank, o.Host)})
	r.encoder.metadata("process_sort_index", 0, args{SortIndex: &o.Rank})
	r.encoder.metadata(joinEvent, 0, args{Size: o.Size, Host: o.Host})
	r.write()
	go r.run(ctx)
	return r
}

// ID identifies the trace, which may have begun before this job.
func (r *Recorder) ID() uuid.UUID { return r.id }

// Call records a call, with times from Now.
func (r *Recorder) Call(c *Call) {
	entry := record{Call: *c}
	entry.Comm.ID ^= r.salt
	entry.Comm.Name, entry.Err = cut(c.Comm.Name), cut(c.Err)
	r.add(&entry)
}

// Member records that the rank belongs to a communicator, on which it may never make a call.
func (r *Recorder) Member(commID uint64) {
	r.add(&record{Call: Call{Comm: Comm{ID: commID ^ r.salt}}, isMember: true})
}

// Traffic records the bytes sent to each peer since it was last called, and keeps the map.
func (r *Recorder) Traffic(sent map[int]int64) { r.add(&record{traffic: sent}) }

func cut(text string) string { return text[:min(len(text), maxText)] }

// add waits for room, so that a burst of calls is slowed but not lost. It drops
// what a stuck file leaves no room for.
func (r *Recorder) add(entry *record) {
	if r.tryAdd(entry, false) {
		return
	}
	for done := false; !done; {
		timedOut := true
		select {
		case <-r.emptied:
			timedOut = false
		case <-r.stopped:
		case <-time.After(writeWait):
		}
		done = r.tryAdd(entry, timedOut)
	}
	signal(r.emptied) // for the next that waits
}

// tryAdd reports whether it has queued or dropped the entry. It drops it if the
// queue is full and this caller or an earlier one has timed out.
func (r *Recorder) tryAdd(entry *record, timedOut bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.queue) < capacity {
		r.queue = append(r.queue, *entry)
		if len(r.queue) == capacity/2 {
			signal(r.filled)
		}
		return true
	}
	r.stuck = r.stuck || timedOut
	if r.stuck {
		r.dropped.Add(1)
	}
	return r.stuck
}

func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// Flush returns once all that was recorded is in the file, or the file seems stuck.
func (r *Recorder) Flush() {
	done, limit := make(chan struct{}), time.After(writeWait)
	select {
	case r.flushes <- done:
		select {
		case <-done:
		case <-limit:
		}
	case <-r.stopped:
	case <-limit:
	}
}

// Close writes what remains, and notes that the rank left in good order.
func (r *Recorder) Close() {
	r.stop()
	select {
	case <-r.stopped:
	case <-time.After(2*lockWait + writeWait):
		r.log.Warn("the trace's file does not answer; its end is lost")
	}
}

func (r *Recorder) run(ctx context.Context) {
	defer close(r.stopped)
	// The first writes come sooner, for the sake of a job that dies young.
	pause := time.Millisecond
	timer := time.NewTimer(pause)
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-r.filled:
		case <-timer.C:
			pause = min(pause+pause/8, lag)
			timer.Reset(pause)
		case done := <-r.flushes:
			r.drain(ctx)
			close(done)
		}
		r.drain(ctx)
	}
	r.drain(ctx)
	r.encoder.metadata(leaveEvent, 0, args{})
	r.write()
	if r.file != nil {
		r.abandon(nil)
	}
}

// drain moves the queue to the file.
func (r *Recorder) drain(ctx context.Context) {
	r.mu.Lock()
	batch, now := r.queue, Now()
	r.queue, r.stuck = r.spare[:0], false
	r.mu.Unlock()
	signal(r.emptied)

	if count := r.dropped.Swap(0); count > 0 {
		r.encoder.metadata(droppedEvent, 0, args{Count: count})
	}
	for i := range batch {
		switch entry := &batch[i]; {
		case entry.traffic != nil:
			r.encoder.metadata(trafficEvent, 0, args{To: entry.traffic})
		case entry.isMember:
			r.encoder.metadata(memberEvent, 0, args{CommID: strconv.FormatUint(entry.Comm.ID, 16)})
		case entry.isSpan:
			r.encoder.span(&entry.Call, entry.track)
		default:
			r.encoder.call(&entry.Call)
			r.stall.observe(&entry.Call)
		}
		for len(r.encoder.text) >= batchBytes && !r.write() {
			if ctx.Err() != nil {
				r.abandon(errBusy)
			}
		}
	}
	if r.stall.remind(now) {
		r.encoder.reminder(now)
	}
	r.write()
	clear(batch)
	r.spare = batch
}

// write hands the encoded text to the file, and reports whether that is done with: written, or given up.
func (r *Recorder) write() bool {
	if r.file != nil && len(r.encoder.text) > 0 {
		if err := r.file.extend(r.encoder.text); errors.Is(err, errBusy) {
			return false
		} else if err != nil {
			r.abandon(err)
		}
	}
	r.encoder.text = r.encoder.text[:0]
	return true
}

// abandon closes the file, and warns if there was a cause or text is left over.
func (r *Recorder) abandon(cause error) {
	if cause == nil && len(r.encoder.text) > 0 {
		cause = errBusy
	}
	if err := errors.Join(cause, r.file.Close()); err != nil {
		r.log.Warn("the trace ends early", zap.Error(err))
	}
	r.file = nil
}
