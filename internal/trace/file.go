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
)

const (
	opening = `{"displayTimeUnit":"ns","traceEvents":[`
	closing = "]}\n"

	// lockWait bounds the wait for a turn at the file. Its holder may be frozen.
	lockWait = 5 * time.Second
)

var (
	errBusy     = fmt.Errorf("another process has kept it locked for %v", lockWait)
	errReplaced = errors.New("another job has replaced it")
)

// A file is a trace that ranks take turns to extend. Between turns it is valid
// JSON: a header line, a line for each event, and the closing.
type file struct {
	*os.File
	private bool // no other rank has it, so it needs no lock
	header  []byte
}

// headers holds, by path, the header of each trace that this process has written
// to. A process that joins one job after another adds them all to one trace.
var headers sync.Map

func expand(pattern string, rank int, host string) string {
	return strings.NewReplacer("%r", strconv.Itoa(rank), "%h", host).Replace(pattern)
}

func isPattern(path string) bool { return expand(path, 0, "") != path }

func openRegular(path string, flags int) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return os.OpenFile(path, os.O_RDWR|flags, 0o666)
}

// join opens a job's trace. The first rank to do so replaces what the file held.
func join(o Options) (*file, error) {
	path := expand(o.Path, o.Rank, o.Host)
	opened, err := openRegular(path, os.O_CREATE)
	if err != nil {
		return nil, err
	}
	f := &file{File: opened, private: strings.Contains(o.Path, "%r")}
	fresh := event{Phase: "M", Name: versionEvent, Args: args{Version: Version, Job: o.Job.String()}}.appendTo([]byte(opening))
	err = f.inTurn(func() error {
		if earlier, ok := headers.Load(path); ok && f.startsWith(earlier.([]byte)) {
			f.header = earlier.([]byte)
			return nil
		}
		f.header = fresh
		if headers.Store(path, fresh); f.startsWith(fresh) {
			return nil
		}
		return f.endWith(fresh, 0)
	})
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *file) inTurn(write func() error) error {
	if f.private {
		return write()
	}
	deadline := Now() + lockWait
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 5*time.Millisecond) {
		switch locked, err := tryLock(f.File); {
		case err != nil:
			return fmt.Errorf("cannot lock %s (with %%r in its name, each rank has a file of its own): %w", f.Name(), err)
		case locked:
			return errors.Join(write(), unlock(f.File))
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
	return f.inTurn(func() error {
		if !f.startsWith(f.header) {
			return fmt.Errorf("%s: %w", f.Name(), errReplaced)
		}
		end, err := f.lastEventEnd()
		if err != nil {
			return err
		}
		if err = f.endWith(lines, end); err != nil {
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
// closing, or part of a line if a rank was killed in its turn.
func (f *file) lastEventEnd() (int64, error) {
	end, err := f.Seek(0, io.SeekEnd)
	var block [512]byte
	for err == nil && end > 0 {
		start := max(0, end-int64(len(block)))
		tail := block[:end-start]
		if _, err = f.ReadAt(tail, start); err == nil {
			if i := bytes.LastIndexByte(bytes.TrimSuffix(tail, []byte(closing)), '\n'); i >= 0 {
				return start + int64(i) + 1, nil
			}
		}
		end = start
	}
	return 0, errors.Join(err, fmt.Errorf("%s has lost its first line", f.Name()))
}

// Clear empties the trace at path before a job, and so shows that it can be
// written. It spares a file that holds anything else, and leaves a path with %r
// or %h to the ranks, as does Mend.
func Clear(path string) error {
	if isPattern(path) {
		return nil
	}
	f, err := openRegular(path, os.O_CREATE)
	if err != nil {
		return err
	}
	defer f.Close()
	start, err := io.ReadAll(io.LimitReader(f, int64(len(opening))))
	if err != nil {
		return err
	}
	if !strings.HasPrefix(opening, string(start)) {
		return fmt.Errorf("%s is not a trace, and is left alone: name another file, or delete it", path)
	}
	return f.Truncate(0)
}

// Mend makes the trace at path valid JSON again if its last writer was killed.
func Mend(path string) error {
	if isPattern(path) {
		return nil
	}
	opened, err := openRegular(path, 0)
	if err != nil {
		return err
	}
	defer opened.Close()
	f := file{File: opened, header: []byte(opening)}
	if !f.startsWith(f.header) {
		return fmt.Errorf("no rank has written to %s", path)
	}
	return f.extend(nil)
}
