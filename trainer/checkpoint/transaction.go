package checkpoint

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A transaction is the root's replacing of a directory's checkpoint.
//
// Each Save has a random id, which is in the names of its files, so it overwrites nothing. It
// makes a marker before any of them, and commits by writing the index into the marker and
// renaming that. So at every moment, files with a marker are of a Save that has not committed.
// Files without one are of a Save that has, and if there is no index then, it has been lost.
// Only where renaming copies, or in a backup, can a marker outlive its commit.
type transaction struct {
	fsys fileSystem
	dir  string

	id       string
	obsolete []string // the files that the commit will make useless
}

// The endings of a marker's name. A marker that has been renamed to the second can no longer
// commit, so the files are safe to remove even if their Save is still running.
const (
	pending = ".pending"
	aborted = ".aborted"
)

var (
	ourFile   = regexp.MustCompile(`^model-\d{5,}-of-\d{5,}-([0-9a-f]{16})\.safetensors$`)
	ourMarker = regexp.MustCompile(`^model-([0-9a-f]{16})\.(?:pending|aborted)$`)
	theirFile = regexp.MustCompile(`^model-\d+-of-\d+\.safetensors$`) // as Hugging Face names them
)

// fileName returns the name of the i-th of a Save's n files.
func fileName(id string, i, n int) string {
	return fmt.Sprintf("model-%05d-of-%05d-%s.safetensors", i+1, n, id)
}

func marker(dir, id, ending string) string { return filepath.Join(dir, "model-"+id+ending) }

func committed(dir, id string) bool {
	return absent(marker(dir, id, pending)) && absent(marker(dir, id, aborted))
}

// listSaves returns the tensor files of each Save that has left a trace in dir. Those that
// Hugging Face has written come under the empty id.
func listSaves(dir string) (map[string][]string, error) {
	entries, err := os.ReadDir(dir)
	saves := map[string][]string{}
	for _, e := range entries {
		if m := ourFile.FindStringSubmatch(e.Name()); m != nil {
			saves[m[1]] = append(saves[m[1]], e.Name())
		} else if m := ourMarker.FindStringSubmatch(e.Name()); m != nil && saves[m[1]] == nil {
			saves[m[1]] = []string{}
		} else if theirFile.MatchString(e.Name()) {
			saves[""] = append(saves[""], e.Name())
		}
	}
	return saves, err
}

// checkIndexNotLost fails if dir, which has no index, has the other files of a checkpoint.
func checkIndexNotLost(dir string) error {
	saves, err := listSaves(dir)
	for id, files := range saves {
		if len(files) > 0 && committed(dir, id) {
			return invalid("%s is missing, though %s is there", filepath.Join(dir, indexName), files[0])
		}
	}
	return err
}

// begin clears away what failed Saves have left, and returns the id of this one.
func (tx *transaction) begin() (id string, err error) {
	if err := tx.makeDir(tx.dir); err != nil {
		return "", err
	}
	if err := tx.discardFailed(); err != nil {
		return "", err
	}
	if tx.obsolete, err = earlierFiles(tx.dir); err != nil {
		return "", err
	}

	var random [8]byte
	_, _ = rand.Read(random[:]) // never fails
	tx.id = fmt.Sprintf("%x", random)
	if err := tx.writeFile(marker(tx.dir, tx.id, pending), os.O_CREATE|os.O_EXCL, nil); err != nil {
		return "", err
	}
	return tx.id, tx.fsys.SyncDir(tx.dir)
}

// makeDir is os.MkdirAll, and makes the new names durable.
func (tx *transaction) makeDir(dir string) error {
	parent := filepath.Dir(dir)
	if !absent(dir) || parent == dir {
		return nil
	}
	if err := tx.makeDir(parent); err != nil {
		return err
	}
	if err := tx.fsys.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return tx.fsys.SyncDir(parent)
}

// discardFailed discards every Save that has not committed.
func (tx *transaction) discardFailed() error {
	saves, err := listSaves(tx.dir)
	for id := range saves {
		if !committed(tx.dir, id) {
			tx.discard(id, true)
		}
	}
	return err
}

// earlierFiles returns the tensor files of dir's checkpoint, and of those before it that were
// not removed. Beside an index or committed files of ours, model.safetensors is just a file of the user's.
func earlierFiles(dir string) (names []string, err error) {
	saves, err := listSaves(dir)
	if err != nil {
		return nil, err
	}
	for id, files := range saves {
		if id != "" && committed(dir, id) {
			names = append(names, files...)
		}
	}
	path := filepath.Join(dir, indexName)
	if absent(path) && len(names) == 0 && !absent(filepath.Join(dir, singleName)) {
		return []string{singleName}, nil
	}
	return append(names, foreignFiles(path)...), nil
}

// foreignFiles returns the tensor files beside an index that another program has written. It
// takes the word neither of a damaged index, nor of one of ours that names such files.
func foreignFiles(indexPath string) []string {
	x, err := parseFile(indexPath, parseIndex)
	if err != nil || x.Metadata.Version != nil {
		return nil
	}
	return slices.DeleteFunc(x.files(), func(name string) bool {
		return ourFile.MatchString(name) || name != filepath.Base(name) || !strings.HasSuffix(name, ".safetensors")
	})
}

// commit makes x the directory's index. The files are on disk already.
func (tx *transaction) commit(x *index, files []fileSummary) error {
	for _, f := range files {
		path := filepath.Join(tx.dir, f.Name)
		if absent(path) {
			return invalid("%s was written, but is not there; all ranks must see the same directory, and no other job may save to it", path)
		}
	}
	data, err := x.encode()
	if err != nil {
		return err
	}
	path := marker(tx.dir, tx.id, pending)
	if err := tx.writeFile(path, 0, data); err != nil {
		return err
	}
	if err := tx.fsys.SyncDir(tx.dir); err != nil {
		return err
	}
	if err := tx.fsys.Rename(path, filepath.Join(tx.dir, indexName)); err != nil {
		return err
	}
	if err := tx.fsys.SyncDir(tx.dir); err != nil {
		return fmt.Errorf("the new checkpoint is in place, but may not be on disk: %w", err)
	}
	for _, name := range tx.obsolete {
		_ = tx.fsys.Remove(filepath.Join(tx.dir, name)) // the checkpoint is sound either way
	}
	return nil
}

func (tx *transaction) writeFile(path string, flag int, data []byte) error {
	f, err := tx.fsys.OpenFile(path, flag)
	if err != nil {
		return err
	}
	if _, err = f.Write(data); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// rollBack removes the files of this Save, unless it has committed. stopped says that no rank
// can still make one.
func (tx *transaction) rollBack(stopped bool) {
	if tx.id != "" {
		tx.discard(tx.id, stopped)
	}
}

// discard removes the files of a Save that has not committed, and with stopped its marker too.
// It gives up in silence, since the next Save tries again.
func (tx *transaction) discard(id string, stopped bool) {
	path := marker(tx.dir, id, aborted)
	if tx.fsys.Rename(marker(tx.dir, id, pending), path) != nil {
		if _, err := os.Lstat(path); err != nil {
			return
		}
	}
	files, err := unusedFiles(tx.dir, id)
	for _, name := range files {
		err = errors.Join(err, tx.fsys.Remove(filepath.Join(tx.dir, name)))
	}
	if err == nil && stopped && tx.fsys.SyncDir(tx.dir) == nil {
		_ = tx.fsys.Remove(path)
	}
}

// unusedFiles returns the files of a Save, unless the index names one of them.
func unusedFiles(dir, id string) ([]string, error) {
	saves, err := listSaves(dir)
	path := filepath.Join(dir, indexName)
	if err != nil || len(saves[id]) == 0 || absent(path) {
		return saves[id], err
	}
	x, err := parseFile(path, parseIndex)
	if err != nil || slices.ContainsFunc(x.files(), func(name string) bool { return strings.Contains(name, id) }) {
		return nil, err
	}
	return saves[id], nil
}
