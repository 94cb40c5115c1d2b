package launch

import (
	"bytes"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxLine bounds the memory for a rank that never ends its line.
	maxLine = 64 << 20
	// readSize is the least that is asked of a pipe.
	readSize = 16 << 10
	// lingerTime ends the wait on a pipe that a process outside the job holds open.
	lingerTime = time.Second
)

// output merges the ranks' output, a whole line at a time.
type output struct {
	pipes    []*os.File
	finished atomic.Bool
	writers  sync.WaitGroup

	mu       sync.Mutex // one lock for stdout and stderr, which may be one file
	firstErr error
}

// open returns a pipe whose lines appear on to, each behind tag.
func (o *output) open(to io.Writer, tag string) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o.pipes = append(o.pipes, r)
	o.writers.Go(func() {
		// If to fails, closing passes the broken pipe on to the rank.
		defer r.Close()
		copyLines(func(lines []byte) error { return o.write(to, tagged(lines, tag)) }, func(p []byte) (int, error) {
			if o.finished.Load() {
				linger(r)
			}
			return r.Read(p)
		}, maxLine)
	})
	return w, nil
}

// say writes what compose returns to stderr, without waiting for either.
func (o *output) say(compose func() []byte) {
	o.writers.Go(func() { _ = o.write(os.Stderr, compose()) })
}

func (o *output) write(to io.Writer, lines []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, err := to.Write(lines)
	if o.firstErr == nil {
		o.firstErr = err
	}
	return err
}

// finish says that no more output is expected.
func (o *output) finish() {
	o.finished.Store(true)
	for _, pipe := range o.pipes {
		linger(pipe)
	}
}

// linger fails on a pipe that has ended, and on Windows, where no process leaves the job.
func linger(pipe *os.File) { _ = pipe.SetReadDeadline(time.Now().Add(lingerTime)) }

// written returns a channel that closes when every pipe has ended and all is written.
func (o *output) written() <-chan struct{} {
	done := make(chan struct{})
	go func() {
		o.writers.Wait()
		close(done)
	}()
	return done
}

func (o *output) err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.firstErr
}

// copyLines passes on what read returns, in whole lines, until either side fails.
// It ends the last line, and any that reaches limit bytes.
func copyLines(write func([]byte) error, read func([]byte) (int, error), limit int) {
	var pending []byte
	for {
		pending = slices.Grow(pending, readSize)
		old := len(pending)
		n, err := read(pending[old:min(cap(pending), limit)])
		pending = pending[:old+n]
		if i := bytes.LastIndexByte(pending[old:], '\n'); i >= 0 {
			end := old + i + 1
			if write(pending[:end]) != nil {
				return
			}
			pending = slices.Delete(pending, 0, end)
		}
		if len(pending) == limit || err != nil && len(pending) > 0 {
			if write(append(pending, '\n')) != nil {
				return
			}
			pending = pending[:0]
		}
		if err != nil {
			return
		}
	}
}

func tagged(lines []byte, tag string) []byte {
	if tag == "" {
		return lines
	}
	var out []byte
	for line := range bytes.Lines(lines) {
		out = append(append(out, tag...), line...)
	}
	return out
}
