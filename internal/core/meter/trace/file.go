package trace

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/outfile"
)

const (
	opening = `{"displayTimeUnit":"ns","traceEvents":[`
	closing = "]}\n"
	// magic is how every trace starts, and no other tool's.
	magic = opening + `{"ph":"M","name":"` + versionEvent + `"`

	// lockWait bounds the wait for the file's lock, whose holder may be frozen.
	lockWait = 5 * time.Second
)

var (
	errBusy     = fmt.Errorf("another process has kept it locked for %v", lockWait)
	errNoLocks  = errors.New("cannot be locked (with %r in its name, each rank has a file of its own)")
	errReplaced = errors.New("another job has replaced it")
)

// A file is a trace that ranks extend under its lock. Whenever it is unlocked it is valid
// JSON: a header line, a line for each event, and the closing.
type file struct {
	*os.File
	private bool      // no other rank has it, so it can do without locks
	id      uuid.UUID // of the job that began the trace
	header  []byte
}

// written holds, by path, the id of each trace that this process has written
// to. A process that joins one job after another adds them all to one trace.
var written sync.Map

func expand(pattern string, rank int, host string) string {
	return strings.NewReplacer("%r", strconv.Itoa(rank), "%h", host).Replace(pattern)
}

func isPattern(path string) bool { return expand(path, 0, "") != path }

func isPerRank(pattern string) bool { return strings.Contains(pattern, "%r") }

func headerOf(id uuid.UUID) []byte {
	return event{Phase: "M", Name: versionEvent, Args: args{Version: formatVersion, Job: id.String()}}.appendTo([]byte(opening))
}

func checkIsTrace(path string) error { return outfile.Check(path, "a trace", magic) }

func openFile(path string, flags int) (*file, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	opened, err := os.OpenFile(path, os.O_RDWR|flags, 0o666)
	if err != nil {
		return nil, err
	}
	return &file{File: opened}, nil
}

// join opens the trace of that id at path.
func join(path string, id uuid.UUID, private bool) (*file, error) {
	f, err := openFile(path, os.O_CREATE)
	if err != nil {
		return nil, err
	}
	f.private = private
	if err := f.withLock(func() error { return f.begin(id) }); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// begin replaces an earlier trace, unless this process has written to it or another
// rank has begun. The caller holds the lock.
func (f *file) begin(id uuid.UUID) error {
	if earlier, ok := written.Load(f.Name()); ok && f.startsWith(headerOf(earlier.(uuid.UUID))) {
		id = earlier.(uuid.UUID)
	}
	f.id, f.header = id, headerOf(id)
	if !f.startsWith(f.header) {
		if err := checkIsTrace(f.Name()); err != nil {
			return err
		}
		if err := f.endWith(f.header, 0); err != nil {
			return err
		}
		removeStaleParts(f.Name(), f.header)
	}
	written.Store(f.Name(), id)
	return nil
}

func (f *file) withLock(write func() error) error {
	// Even a private file has two writers while a rank is in two worlds.
	err := f.lock()
	if f.private && errors.Is(err, errNoLocks) {
		return write()
	}
	if err != nil {
		return err
	}
	return errors.Join(write(), unlock(f.File))
}

func (f *file) lock() error {
	deadline := Now() + lockWait
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 5*time.Millisecond) {
		switch locked, err := tryLock(f.File, exclusiveLock); {
		case err != nil:
			return fmt.Errorf("%s %w: %w", f.Name(), errNoLocks, err)
		case locked:
			return nil
		case Now() > deadline:
			return fmt.Errorf("%s: %w", f.Name(), errBusy)
		}
		time.Sleep(pause)
	}
}

func (f *file) startsWith(header []byte) bool {
	start := make([]byte, len(header))
	n, _ := f.ReadAt(start, 0) // what cannot be read does not match
	return bytes.Equal(start[:n], header)
}

// extend adds whole lines.
func (f *file) extend(lines []byte) error {
	return f.withLock(func() error {
		if !f.startsWith(f.header) {
			return fmt.Errorf("%s: %w", f.Name(), errReplaced)
		}
		end, err := f.lastEventEnd()
		if err != nil {
			return err
		}
		err = f.endWith(lines, end)
		if err != nil {
			_ = f.endWith(nil, end) // a full disk still has room for the closing
		}
		return err
	})
}

// endWith replaces all from offset on with lines and the closing.
func (f *file) endWith(lines []byte, offset int64) error {
	lines = append(lines, closing...)
	if _, err := f.WriteAt(lines, offset); err != nil {
		return err
	}
	return f.Truncate(offset + int64(len(lines)))
}

// lastEventEnd returns the offset after the last whole event. What follows is the
// closing, or part of a line if a rank was killed as it wrote.
func (f *file) lastEventEnd() (int64, error) {
	end, err := f.Seek(0, io.SeekEnd)
	var block [512]byte
	for err == nil && end > 0 {
		start := max(0, end-int64(len(block)))
		tail := block[:end-start]
		_, err = f.ReadAt(tail, start)
		if err == nil {
			if i := bytes.LastIndexByte(bytes.TrimSuffix(tail, []byte(closing)), '\n'); i >= 0 {
				return start + int64(i) + 1, nil
			}
		}
		end = start
	}
	return 0, errors.Join(err, fmt.Errorf("%s has lost its first line", f.Name()))
}
