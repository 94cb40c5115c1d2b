package launch

import (
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// lingerTime ends the wait on a pipe that a process outside the job holds open.
const lingerTime = time.Second

// output merges the ranks' output, a whole line at a time.
type output struct {
	pipes    []*os.File
	finished atomic.Bool
	writers  sync.WaitGroup

	mu       sync.Mutex // guards what follows, and every stream
	displays [2]display // of stdout, and of stderr unless they are one file
	firstErr error
}

func (o *output) newStream(to *os.File, tag string) *stream {
	mine, _ := to.Stat() // without these, SameFile is false
	stdout, _ := os.Stdout.Stat()
	if to == os.Stdout || os.SameFile(mine, stdout) {
		return &stream{to: to, display: &o.displays[0], tag: tag}
	}
	return &stream{to: to, display: &o.displays[1], tag: tag}
}

// open returns a pipe whose lines appear on to, each behind tag.
func (o *output) open(to *os.File, tag string) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	o.pipes = append(o.pipes, r)
	s := o.newStream(to, tag)
	o.writers.Go(func() {
		// If to fails, closing passes the broken pipe on to the rank.
		defer r.Close()
		copyLines(func(lines []byte) error { return o.write(s, lines) }, func(p []byte) (int, error) {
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
	o.writers.Go(func() { _ = o.write(o.newStream(os.Stderr, ""), compose()) })
}

func (o *output) write(s *stream, text []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	_, err := s.to.Write(s.render(text))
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
