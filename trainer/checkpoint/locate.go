package checkpoint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// locate completes records that have their Name, from the checkpoint at path.
func locate(path string, records []record) error {
	wanted := make([]*record, len(records))
	for i := range records {
		wanted[i] = &records[i]
	}
	info, err := os.Stat(path)
	switch {
	case absent(path):
		return fmt.Errorf("%w at %s", errAbsent, path)
	case err != nil || !info.IsDir():
		return locateInFile(path, wanted, nil)
	case !absent(filepath.Join(path, indexName)):
		return locateByIndex(path, wanted)
	}
	single := filepath.Join(path, singleName)
	found := !absent(single) // first, since another job's Save may commit and remove it meanwhile
	if err := checkIndexNotLost(path); err != nil {
		return err
	}
	if found {
		return locateInFile(single, wanted, nil)
	}
	return fmt.Errorf("%w in %s", errAbsent, path)
}

// absent reports whether nothing has this name. A symbolic link that leads nowhere is not
// absent, and neither is what lies behind one: something has been lost there.
func absent(path string) bool {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return false
	}
	parent := filepath.Dir(path)
	_, err := os.Stat(parent)
	return err == nil || parent == path || absent(parent)
}

func locateByIndex(dir string, records []*record) error {
	path := filepath.Join(dir, indexName)
	x, err := parseFile(path, parseIndex)
	if err != nil {
		return err
	}
	byFile := map[string][]*record{}
	for _, r := range records {
		file, ok := x.WeightMap[r.Name]
		if !ok {
			return invalid("%s has no %q", path, r.Name)
		}
		byFile[file] = append(byFile[file], r)
	}
	for _, file := range x.files() {
		if byFile[file] == nil {
			continue
		}
		var headerSum *string
		if x.Metadata.Version != nil {
			headerSum = new(x.Metadata.Headers[file])
		}
		if err := locateInFile(filepath.Join(dir, file), byFile[file], headerSum); err != nil {
			return err
		}
	}
	return nil
}

// locateInFile also checks the file's header against headerSum, unless that is nil.
func locateInFile(path string, records []*record, headerSum *string) error {
	h, err := parseFile(path, parseHeader)
	if err != nil {
		return err
	}
	if headerSum != nil && *headerSum != h.sum.hex() {
		return invalid("%s is damaged, or has been replaced: the checksum of its header is %s, and %s has %.20q", path, h.sum.hex(), indexName, *headerSum)
	}
	for _, r := range records {
		r.File = path
		if err := h.describe(r); err != nil {
			return invalid("%s %v", path, err)
		}
	}
	return nil
}

func parseFile[T any](path string, parse func(r io.Reader, size int64) (*T, error)) (*T, error) {
	f, size, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	parsed, err := parse(f, size)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, failure
	}
	if err != nil {
		return nil, invalid("%s %v", path, err)
	}
	return parsed, nil
}

// openRegular opens a file of a checkpoint. It looks first, since opening a named pipe would block.
func openRegular(path string) (f *os.File, size int64, err error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, 0, invalid("%s is missing, or is a link that leads nowhere", path)
	case err != nil:
		return nil, 0, err
	case !info.Mode().IsRegular():
		return nil, 0, invalid("%s is not a regular file", path)
	}
	f, err = os.Open(path)
	return f, info.Size(), err
}
