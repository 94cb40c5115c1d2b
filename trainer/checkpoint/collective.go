package checkpoint

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/elem"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// root is the rank that looks after the directory and its index.
const root = 0

// chunkBytes is the most that a rank reads, writes or sends at once. A chunk stays in the
// processor's caches from the file to its checksum and its place.
const chunkBytes = 512 << 10

// A collective is one rank's side of a Save, Load or Restore. Its phases end with conclude, so all ranks
// take the same path through them.
type collective struct {
	ctx        context.Context
	comm       *engine.Comm
	op         string
	chunkBytes int

	// During transfer: the communicator for the tensors, and the requests under way on it.
	data     *engine.Comm
	requests []*async.Request
}

var errPanicked = errors.New("a marshaler or a Source panicked")

// guard calls body. If that panics the program may recover, and the other ranks must not wait for this one.
func (c *collective) guard(body func() error) error {
	panicked := true
	defer func() {
		if panicked {
			c.comm.Abort(errPanicked)
		}
	}()
	err := body()
	panicked = false
	return err
}

// run checks the arguments on all ranks, and passes body the clean path and what s holds.
func (c *collective) run(path string, s State, body func(path string, own contents) error) error {
	return c.guard(func() error {
		own, err := flatten(s)
		switch {
		case path == "":
			err = errors.New("the path is empty")
		case binary.NativeEndian.Uint16([]byte{1, 0}) != 1:
			err = errors.New("the files are little-endian, and this machine is not")
		}
		path = filepath.Clean(path)
		if err := c.comm.Agree(c.ctx, c.op, engine.Proposal{Args: []string{"the path " + path}, Invalid: err}); err != nil {
			return err
		}
		return body(path, own)
	})
}

func (c *collective) validity() *comm.Validity { return (*comm.Comm)(c.comm).Validity() }

// setWhole records whether a later Restore may take this rank's entries for copies.
func (c *collective) setWhole(entries []*entry, whole bool) {
	for _, e := range entries {
		c.validity().Set(e.Name, whole)
	}
}

// share records that all holders of t mean the same by its name, whichever trainers they are in.
func (c *collective) share(t *tensor) {
	if t.mine != nil {
		c.validity().Share(t.Name, len(t.holders.ranks))
	}
}

// fillEntries is a transfer in which write writes the entries. Their variables change only
// once that has succeeded on all ranks.
func (c *collective) fillEntries(entries []*entry, write func() error) error {
	err := c.transfer(func() error {
		if err := write(); err != nil {
			return err
		}
		return cmp.Or(syncStreams(c.ctx, entries), each(entries, func(e *entry) error { return e.decode(c.ctx) }))
	})
	if err != nil {
		return err
	}
	for _, e := range entries {
		e.assign()
	}
	c.setWhole(entries, true)
	return nil
}

// transfer runs body with a communicator of its own, and concludes. A rank that fails aborts
// that communicator, which stops the others wherever they are and leaves the user's usable.
func (c *collective) transfer(body func() error) (err error) {
	c.data, err = c.comm.Dup(c.ctx, engine.WithName(c.comm.Name()+"/checkpoint"))
	if err != nil {
		return err
	}
	defer c.data.Close()
	(*comm.Comm)(c.data).FailWith((*comm.Comm)(c.comm))
	if err = body(); err != nil {
		c.data.Abort(err)
		_ = c.wait() // only so that no request outlives the call
	}
	return c.conclude(err)
}

// wait waits for the requests under way.
func (c *collective) wait() error {
	err := async.WaitAll(c.requests...)
	c.requests = c.requests[:0]
	return err
}

// interrupted returns why a transfer should stop, for ranks that go long without a message.
func (c *collective) interrupted() error {
	if err := c.ctx.Err(); err != nil {
		return err
	}
	return c.data.Err()
}

// readAll passes use all that this rank holds of an entry, a chunk at a time, through b if need be.
func (c *collective) readAll(e *entry, b *buffer, use func(in interval, data []byte) error) error {
	n, step := e.region.held.len(), c.chunkBytes/e.Type.Size()
	for lo := 0; lo < n; lo += step {
		if err := c.interrupted(); err != nil {
			return err
		}
		in := interval{lo, min(lo+step, n)}
		data, err := e.part.read(c.ctx, in, b)
		if err == nil {
			err = use(in, data)
		}
		if err != nil {
			return about(e.Name, err)
		}
	}
	return nil
}

// checksumOf returns the checksum of all that this rank holds of an entry.
func (c *collective) checksumOf(e *entry, b *buffer) (sum checksum, err error) {
	err = c.readAll(e, b, func(_ interval, data []byte) error {
		sum.add(data)
		return nil
	})
	return sum, err
}

// exchange sends out[r] to each rank r of c.data, and returns what each has sent. T holds no pointers.
func exchange[T any](c *collective, out [][]T) ([][]T, error) {
	send, recv := engine.Blocks{Counts: make([]int, len(out))}, engine.Blocks{Counts: make([]int, len(out))}
	for rank, items := range out {
		send.Counts[rank] = len(elem.Bytes(items))
	}
	if err := engine.AllToAll(c.ctx, c.data, recv.Counts, send.Counts); err != nil {
		return nil, err
	}
	total := 0
	for _, n := range recv.Counts {
		total += n
	}
	received := new(buffer).take(total)
	if err := engine.AllToAllV(c.ctx, c.data, received, elem.Bytes(slices.Concat(out...)), recv, send); err != nil {
		return nil, err
	}
	in := make([][]T, len(out))
	for rank, n := range recv.Counts {
		in[rank], received = elem.Slice[T](received[:n]), received[n:]
	}
	return in, nil
}

// pop removes and returns the first item of a queue.
func pop[T any](queue *[]T) T {
	first := (*queue)[0]
	*queue = (*queue)[1:]
	return first
}

func invalid(format string, args ...any) error {
	return fault.New(fault.Invalid, nil, format, args...).On("")
}

// errAbsent is the only error that reaches the user as fs.ErrNotExist.
var errAbsent = invalid("there is no checkpoint")

// A report is one rank's error, on its way to all.
type report struct {
	Kind   fault.Kind
	Ranks  []int
	Text   string
	Absent bool
	NoCopy bool
	Errno  syscall.Errno
}

// conclude ends a phase whose outcome on this rank is own, and returns the same error on all
// ranks: the lowest rank's, though one that is only the news of an abort comes last.
func (c *collective) conclude(own error) error {
	size, rank := c.comm.Size(), c.comm.Rank()
	priority := 2 * size
	switch {
	case errors.Is(own, engine.ErrAborted):
		priority = size + rank
	case own != nil:
		priority = rank
	}
	first, err := lbcomm.AllReduce(c.ctx, c.comm, priority, engine.Min)
	if err != nil || first == 2*size {
		return err
	}
	var r report
	var cause error
	if first == priority {
		f := fault.OfError(c.comm.WorldRank(rank), own)
		r = report{Kind: f.Kind, Ranks: f.Ranks, Text: f.Text, Absent: errors.Is(own, errAbsent), NoCopy: errors.Is(own, ErrNoCopy)}
		if !errors.Is(own, fs.ErrNotExist) {
			r.Errno, _ = errors.AsType[syscall.Errno](own)
			cause = own
		}
	}
	if err := lbcomm.Broadcast(c.ctx, c.comm, &r, first%size); err != nil {
		return err
	}
	// A rank may exit on the error, so none returns before all have it. Then it outranks any failure.
	_, _ = (*comm.Comm)(c.comm).Run(c.ctx, call.Spec{Verb: call.Barrier, Name: c.op, Uncounted: true})
	switch {
	case r.Absent:
		cause = fs.ErrNotExist
	case r.NoCopy:
		cause = ErrNoCopy
	case cause == nil && r.Errno != 0:
		cause = r.Errno
	}
	return fault.New(r.Kind, r.Ranks, "%s", r.Text).Because(cause).In(c.op, 0).On(c.comm.Name())
}

// onRoot has the root call f, and returns its outcome on all ranks.
func onRoot[V any](c *collective, f func() (V, error)) (v V, err error) {
	if c.comm.Rank() == root {
		v, err = f()
	}
	if err := c.conclude(err); err != nil {
		return v, err
	}
	err = lbcomm.Broadcast(c.ctx, c.comm, &v, root)
	return v, err
}

// about returns err with the name of the entry that it concerns, and nil for nil.
func about(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%q: %w", name, err)
}
