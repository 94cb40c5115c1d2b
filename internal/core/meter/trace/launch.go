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

// Repair makes the files of ranks first…first+count−1 of this machine valid JSON
// again, in case a rank was killed in mid-write. It does not touch
// other files, whose writers may still run and not see its lock.
func Repair(path string, first, count int) error {
	host, _ := os.Hostname() // as the ranks do
	var paths []string
	for rank := first; rank < first+count; rank++ {
		file := expand(path, rank, host)
		switch {
		case exists(partPath(file, rank)):
			paths = append(paths, partPath(file, rank))
		case isPattern(path) && !exists(file): // a rank in a container has another host name
		default:
			paths = append(paths, file)
		}
	}
	var err error
	slices.Sort(paths)
	for _, path := range slices.Compact(paths) {
		err = errors.Join(err, repair(path))
	}
	return err
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func repair(path string) error {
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
