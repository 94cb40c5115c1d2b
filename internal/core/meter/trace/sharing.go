package trace

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"

	"github.com/google/uuid"
)

// Ranks may share a file only if they see each other's locks, which some
// file systems keep within a node. So they test that. Each file gets an owner, who
// holds its lock while the other ranks try to take it. Those that see the lock share the file,
// and each of the rest writes a part of its own beside it.
//
// Neither a file's name nor its cached content tells which ranks have the same file.
// So its owner is the one that creates a marker beside it, which only one can do.

// AllGather returns every rank's id, once all have passed theirs.
type AllGather func(id uuid.UUID) ([]uuid.UUID, error)

func joinTogether(o Options, allGather AllGather) (_ *file, err error) {
	path, id := expand(o.Path, o.Rank, o.Host), cmp.Or(o.Continues, o.Job)
	e := election{path: path, marker: markerPath(path, o.Job)}
	defer func() { e.end(err) }()

	// Rank 0 goes first, since the trace may be that of an earlier job of its process.
	if o.Rank == 0 {
		if err := e.claim(id, true); err != nil {
			return nil, err
		}
		id = e.owned.id
	}
	ids, err := allGather(id)
	if err != nil {
		return nil, err
	}
	id = ids[0]
	if o.Rank > 0 {
		// A file that stays locked has an owner already, who has opened it under another name.
		if err := e.claim(id, isPerRank(o.Path)); err != nil && !errors.Is(err, errBusy) {
			return nil, err
		}
	}
	if _, err := allGather(id); err != nil {
		return nil, err
	}
	seesLock := e.owned == nil && isLocked(path)
	if _, err := allGather(id); err != nil {
		return nil, err
	}

	switch {
	case e.owned != nil && e.owned.private:
		return e.owned, nil
	case e.owned != nil:
		e.owned.private = isPerRank(o.Path)
		return e.owned, unlock(e.owned.File)
	case seesLock:
		return join(path, id, false)
	}
	if err := os.MkdirAll(path+partsSuffix, 0o777); err != nil {
		return nil, err
	}
	return join(partPath(path, o.Rank), id, true)
}

// An election decides which rank owns the file at path.
type election struct {
	path, marker string
	marked       bool
	owned        *file // locked, unless it is private for want of locks
}

// markerPath is new for each job, so no node has cached that it is absent.
func markerPath(path string, job uuid.UUID) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	dir, name := filepath.Split(path)
	return dir + ".lbcomm-" + uuid.NewSHA1(job, []byte(name)).String()
}

// claim begins the trace and keeps its lock, if this rank creates the marker or no other can claim the file.
func (e *election) claim(id uuid.UUID, onlyClaimant bool) error {
	e.marked = os.Mkdir(e.marker, 0o700) == nil
	if !e.marked && !onlyClaimant {
		return nil
	}
	f, err := openFile(e.path, os.O_CREATE)
	if err != nil {
		return err
	}
	err = f.lock()
	f.private = errors.Is(err, errNoLocks)
	if err == nil || f.private {
		err = f.begin(id)
	}
	if err != nil {
		return errors.Join(err, f.Close())
	}
	e.owned = f
	return nil
}

// end removes the marker, and after a failure closes the file, which unlocks it.
func (e *election) end(failure error) {
	if e.marked {
		_ = os.Remove(e.marker) // one that stays is in no other job's way
	}
	if failure != nil && e.owned != nil {
		_ = e.owned.Close()
	}
}

func isLocked(path string) bool {
	f, err := openFile(path, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	got, err := tryLock(f.File, sharedLock) // which is not in the way of other ranks that look
	return err == nil && !got
}
