package trace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// partsSuffix makes a trace's name that of the directory in which a rank that cannot
// share the file writes its part. A part is a trace like any other.
const partsSuffix = ".ranks"

func partPath(path string, rank int) string {
	return filepath.Join(path+partsSuffix, strconv.Itoa(rank)+".json")
}

// partsOf lists the parts beside the trace at path, of whatever job.
func partsOf(path string) (parts []string, err error) {
	if info, err := os.Stat(path + partsSuffix); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil, nil
	}
	entries, err := os.ReadDir(path + partsSuffix)
	for _, entry := range entries {
		rank, badRank := strconv.Atoi(strings.TrimSuffix(entry.Name(), ".json"))
		if part := partPath(path, rank); badRank == nil && filepath.Base(part) == entry.Name() && entry.Type().IsRegular() {
			parts = append(parts, part)
		}
	}
	return parts, err
}

// removeStaleParts removes the parts of traces with another header. One that stays
// does no harm, as readers skip it.
func removeStaleParts(path string, header []byte) {
	parts, _ := partsOf(path)
	for _, part := range parts {
		f, err := openFile(part, 0)
		if err != nil {
			continue
		}
		stale := f.startsWith([]byte(magic)) && !f.startsWith(header)
		_ = f.Close()
		if stale {
			_ = os.Remove(part)
		}
	}
	if len(parts) > 0 {
		_ = os.Remove(path + partsSuffix) // only if it is empty
	}
}
