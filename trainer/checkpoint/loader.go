package checkpoint

import (
	"cmp"
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/lbcomm/lbcomm/engine"
)

// A loader moves tensors from the files to their holders. Each byte is read once in the
// whole job, and the holders of a large tensor share the reading.
type loader struct {
	dealer
	file *os.File // the one last read
	read buffer
}

// maxThreads is the most goroutines that share one rank's reading.
const maxThreads = 4

func (l *loader) run(tensors []*tensor) error {
	defer l.closeFile()
	rank := l.comm.Rank()
	plan := newSchedule(tensors, l.comm.Size(), l.sharedPieces)
	if err := plan.findHoldings(l.collective); err != nil {
		return err
	}
	for _, t := range plan[rank] {
		if err := l.readUnshared(t); err != nil {
			return err
		}
	}
	for r := range plan.rounds(rank, l.chunkBytes) {
		if err := l.round(r); err != nil {
			return err
		}
	}
	return l.verify(tensors, plan[rank])
}

func (l *loader) round(r round) error {
	if err := l.interrupted(); err != nil {
		return err
	}
	if r.own.task != nil && unshared(r.own.task) == nil {
		w, err := l.readChunk(r.own)
		if err != nil {
			return err
		}
		if err := l.deal(r.own, w); err != nil {
			return err
		}
	}
	return l.receive(r.others)
}

// unshared returns the memory for all of a task, if it is in place and no other rank wants any of it.
func unshared(t *task) []byte {
	if len(t.holdings) != 1 || len(t.holdings[0].ranks) != 1 || t.len() == 0 {
		return nil
	}
	return inPlace(chunk{task: t, interval: t.interval})
}

// readUnshared reads a task if it needs no messages. Goroutines share a large one, since on one
// core the checksum adds half to the time of a read from the page cache.
func (l *loader) readUnshared(t *task) error {
	data := unshared(t)
	if data == nil {
		return nil
	}
	if err := l.open(t.File); err != nil {
		return err
	}
	n := min(maxThreads, runtime.GOMAXPROCS(0), max(1, len(data)/l.chunkBytes))
	terms, errs := make([]checksum, n), make([]error, n)
	read := func(i int) {
		lo, hi := i*len(data)/n, (i+1)*len(data)/n
		var sum checksum
		errs[i] = l.readAt(t.tensor, data[lo:hi], t.lo*t.Type.Size()+lo, &sum)
		terms[i] = sum.followedBy(len(data) - hi)
	}
	var others sync.WaitGroup
	for i := 1; i < n; i++ {
		others.Go(func() { read(i) })
	}
	read(0)
	others.Wait()
	for _, term := range terms {
		t.readSum ^= term
	}
	return cmp.Or(errs...)
}

func (l *loader) readChunk(ch chunk) (window, error) {
	t, w := ch.task, ch.window(inPlace(ch))
	if err := l.open(t.File); err != nil {
		return w, err
	}
	if w.data == nil {
		w.data = l.read.take(ch.len() * w.size)
	}
	return w, l.readAt(t.tensor, w.data, ch.lo*w.size, &t.readSum)
}

// readAt fills data with the bytes of t from an offset on, and adds them to sum. t's file is open.
func (l *loader) readAt(t *tensor, data []byte, offset int, sum *checksum) error {
	for run := range slices.Chunk(data, l.chunkBytes) {
		if err := l.interrupted(); err != nil {
			return err
		}
		_, err := l.file.ReadAt(run, t.Offset+int64(offset))
		if errors.Is(err, io.EOF) {
			return invalid("%s is truncated: it ends within %q", t.File, t.Name)
		}
		if err != nil {
			return err
		}
		if t.Summed {
			sum.add(run)
		}
		offset += len(run)
	}
	return nil
}

func (l *loader) open(path string) (err error) {
	if l.file == nil || l.file.Name() != path {
		l.closeFile()
		l.file, _, err = openRegular(path)
	}
	return err
}

func (l *loader) closeFile() {
	if l.file != nil {
		_ = l.file.Close() // it was only read
	}
}

// verify joins the readers' checksums, and compares them with the saved ones. This rank's tasks
// are in the order of the tensors.
func (l *loader) verify(tensors []*tensor, tasks []*task) error {
	sums := make([]checksum, len(tensors))
	for i, t := range tensors {
		if len(tasks) > 0 && tasks[0].tensor == t {
			own := pop(&tasks)
			sums[i] = own.readSum.followedBy((t.elements() - own.hi) * t.Type.Size())
		}
	}
	if err := engine.AllReduce(l.ctx, l.data, sums, sums, engine.Xor); err != nil {
		return err
	}
	for i, t := range tensors {
		if t.Summed && sums[i] != t.Sum {
			return invalid("%s is damaged: the checksum of %q is %08x, and was %08x when it was saved", t.File, t.Name, sums[i], t.Sum)
		}
	}
	return nil
}
