package trace

import (
	"errors"
	"fmt"
	"os"
	"slices"
)

// Clear empties the trace at path before a job, and so shows that it can be
// written. It spares a file that holds anything else, and leaves a path with %r
// or %h to the ranks.
func Clear(path string) error {
	if isPattern(path) {
		return nil
	}
	f, err := openFile(path, os.O_CREATE)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := checkIsTrace(path); err != nil {
		return err
	}
	return f.Truncate(0)
}

// Mend makes valid JSON again of the files that count ranks of this machine, from
// first on, wrote under that path, in case one was killed in mid-write. It keeps off
// other files, whose writers may still run and not see its lock.
func Mend(path string, first, count int) error {
	host, _ := os.Hostname() // as the ranks do
	var paths []string
	for rank := first; rank < first+count; rank++ {
		file := expand(path, rank, host)
		switch {
		case exists(partPath(file, rank)):
			paths = append(paths, partPath(file, rank))
		case isPattern(path) && !exists(file): // a rank in a container has another host name
		case !slices.Contains(paths, file):
			paths = append(paths, file)
		}
	}
	var err error
	for _, path := range paths {
		err = errors.Join(err, mend(path))
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func mend(path string) error {
	f, err := openFile(path, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	f.header = []byte(magic)
	if !f.startsWith(f.header) {
		return fmt.Errorf("no rank has written to %s", path)
	}
	err = f.extend(nil)
	if errors.Is(err, errNoLocks) { // then it had one writer
		f.private = true
		err = f.extend(nil)
	}
	return err
}
