// Package outfile keeps a mistaken name from costing a user a file.
package outfile

import (
	"fmt"
	"io"
	"os"
	"strings"
)

// Check refuses a path that holds anything but an earlier output of some kind, such
// as "a trace". That starts with one of the openings, or was cut short within it.
// What is absent or no regular file passes, and is for the writer to judge.
func Check(path, kind string, openings ...string) error {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	for _, opening := range openings {
		start, err := io.ReadAll(io.NewSectionReader(f, 0, int64(len(opening))))
		if err != nil || strings.HasPrefix(opening, string(start)) {
			return err
		}
	}
	return fmt.Errorf("%s is not %s, and is left alone: name another file, or delete it", path, kind)
}
