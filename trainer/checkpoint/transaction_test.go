package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// watched is a file system that asks before each operation, and takes one at a time.
type watched struct {
	mu     sync.Mutex
	before func(op, path string) error
}

func (w *watched) do(op, path string, f func() error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.before(op, path); err != nil {
		return &os.PathError{Op: op, Path: path, Err: err}
	}
	return f()
}

func nothing() error { return nil }

func (w *watched) SyncDir(path string) error { return w.do("syncdir", path, nothing) }

func (w *watched) Mkdir(path string) error {
	return w.do("mkdir", path, func() error { return disk{}.Mkdir(path) })
}

func (w *watched) Rename(from, to string) error {
	return w.do("rename", to, func() error { return os.Rename(from, to) })
}

func (w *watched) Remove(path string) error {
	return w.do("remove", path, func() error { return os.Remove(path) })
}

func (w *watched) OpenFile(path string, flag int) (file, error) {
	f := watchedFile{w: w, path: path}
	err := w.do("open", path, func() (err error) {
		f.file, err = disk{}.OpenFile(path, flag)
		return err
	})
	return f, err
}

type watchedFile struct {
	file
	w    *watched
	path string
}

func (f watchedFile) Sync() error { return f.w.do("sync", f.path, nothing) }

func (f watchedFile) Close() error {
	return errors.Join(f.w.do("close", f.path, nothing), f.file.Close())
}

func (f watchedFile) Write(p []byte) (n int, err error) {
	err = f.w.do("write", f.path, func() (err error) {
		n, err = f.file.Write(p)
		return err
	})
	return n, err
}

func (f watchedFile) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.w.do("write", f.path, func() (err error) {
		n, err = f.file.WriteAt(p, offset)
		return err
	})
	return n, err
}

// generation returns a state for two files, in which everything tells the number n.
func (r *rank) generation(n int) State {
	g := r.grid(0)
	return State{"n": &n, "a": r.dist(g, 4, 6, byRows, n), "b": r.dist(g, 5, 3, byCols, n)}
}

// loadGeneration requires that dir has one whole generation, and returns it: 0 if there is no checkpoint.
func (r *rank) loadGeneration(dir string) (n int) {
	a, b := dense(4, 6, 0), dense(5, 3, 0)
	if err := r.load(dir, State{"n": &n, "a": a, "b": b}); !errors.Is(err, os.ErrNotExist) {
		require.NoError(r, err)
	}
	require.Equal(r, []any{dense(4, 6, n), dense(5, 3, n)}, []any{a, b})
	return n
}

// Every state through which the directory passes is what a kill could leave.
func TestEveryMomentOfASave(t *testing.T) {
	base := t.TempDir()
	dir := filepath.Join(base, "checkpoint")
	require.NoError(t, os.Mkdir(dir, 0o777))
	var moments []string
	photographer := &watched{before: func(op, _ string) error {
		if strings.HasPrefix(op, "sync") || op == "close" {
			return nil
		}
		moments = append(moments, filepath.Join(base, fmt.Sprint(len(moments))))
		return os.CopyFS(moments[len(moments)-1], os.DirFS(dir))
	}}
	onRanks(t, 2, func(r *rank) {
		r.write(filepath.Join(dir, "model-00001-of-00002-0123456789abcdef.safetensors"), nil) // of a first Save that was killed
		r.write(filepath.Join(dir, "model-0123456789abcdef.pending"), nil)
		for n := 1; n <= 2; n++ {
			require.NoError(r, save(r.ctx, r.comm, dir, r.generation(n), photographer, smallChunk))
		}
		var found []int
		next := r.generation(3)
		for _, moment := range moments {
			found = append(found, r.loadGeneration(moment))
			require.NoError(r, r.save(moment, next))
			assert.Len(r, fileNames(r, moment), 3, "the next Save leaves nothing stale")
		}
		assert.Equal(r, []int{0, 1, 2}, slices.Compact(found))
	})
}

func TestEveryOperationMayFail(t *testing.T) {
	t.Parallel()
	for _, lasting := range []bool{false, true} {
		dir := t.TempDir()
		var countdown int
		var failed string
		full := &watched{before: func(op, _ string) error {
			countdown--
			if countdown == 0 {
				failed = op
			}
			if countdown == 0 || lasting && countdown < 0 && (op == "write" || op == "open" || op == "sync") {
				return syscall.ENOSPC
			}
			return nil
		}}
		onRanks(t, 2, func(r *rank) {
			earlier, later := r.generation(1), r.generation(2)
			for k := 1; ; k++ {
				require.NoError(r, r.save(dir, earlier))
				before := fileNames(r, dir)
				r.alone(func() { countdown, failed = k, "" })
				err := save(r.ctx, r.comm, dir, later, full, smallChunk)
				if err == nil {
					require.Contains(r, []string{"", "remove"}, failed)
					require.Equal(r, 2, r.loadGeneration(dir))
					if failed == "" {
						return
					}
					continue
				}
				r.refused(err, syscall.ENOSPC, dir, syscall.ENOSPC.Error())
				if strings.Contains(err.Error(), "is in place") {
					require.Equal(r, 2, r.loadGeneration(dir))
				} else {
					require.Equal(r, 1, r.loadGeneration(dir))
					require.Equal(r, before, fileNames(r, dir), "after operation %d", k)
				}
			}
		})
	}
}

// A power cut keeps only what was synced, so the order of the syncs is the guarantee.
func TestOrderOfSyncs(t *testing.T) {
	base := t.TempDir()
	dir := filepath.Join(base, "new")
	unsyncedFiles, unsyncedNames, commits := map[string]bool{}, map[string]bool{}, 0
	auditor := &watched{before: func(op, path string) error {
		switch op {
		case "mkdir":
			unsyncedNames[path] = true
		case "open":
			for name := range unsyncedNames {
				assert.NotContains(t, name, pending, "the marker must be on disk before %s", path)
			}
			if absent(path) {
				unsyncedNames[path] = true
			}
		case "write":
			unsyncedFiles[path] = true
		case "sync":
			delete(unsyncedFiles, path)
		case "syncdir":
			for name := range unsyncedNames {
				if filepath.Dir(name) == path {
					delete(unsyncedNames, name)
				}
			}
		case "rename", "remove":
			assert.Empty(t, unsyncedFiles, "before the %s of %s", op, path)
			assert.Empty(t, unsyncedNames, "before the %s of %s", op, path)
			if op == "rename" {
				unsyncedNames[path] = true
				commits++
			}
		}
		return nil
	}}
	onRanks(t, 2, func(r *rank) {
		for n := range 2 {
			require.NoError(r, save(r.ctx, r.comm, dir, r.generation(n), auditor, smallChunk))
			r.alone(func() { assert.Empty(r, unsyncedNames) })
		}
	})
	assert.Equal(t, 2, commits)
}

func TestSaveRemovesOnlyTheEarlierCheckpoint(t *testing.T) {
	users := []string{"config.json", "adapter.safetensors", "model-00001-of-00009.safetensors", "model-best.pending",
		"model-00001-of-00002-0123456789abcdef.safetensors.bak", "sub/a.safetensors"}
	for _, earlier := range []map[string]string{
		{singleName: ""},
		{indexName: `{"weight_map":{"a":"part1.safetensors","b":"config.json","c":"sub/a.safetensors"}}`, "part1.safetensors": ""},
		{indexName: `{"weight_map":{"a":"adapter.safetensors"`},
		{indexName: `{"metadata":{"lbcomm.version":1},"weight_map":{"a":"adapter.safetensors"}}`}, // ours, and edited
	} {
		dir := t.TempDir()
		onRanks(t, 1, func(r *rank) {
			for _, name := range users {
				r.write(filepath.Join(dir, name), nil)
			}
			for name, text := range earlier {
				r.write(filepath.Join(dir, name), []byte(text))
			}
			for n := 1; n <= 2; n++ {
				require.NoError(r, Save(r.ctx, r.comm, dir, r.generation(n)))
				assert.Equal(r, n, r.loadGeneration(dir))
				assert.Len(r, fileNames(r, dir), len(users)+2)
			}
			r.write(filepath.Join(dir, singleName), nil)
			require.NoError(r, r.save(dir, nil))
			assert.FileExists(r, filepath.Join(dir, singleName), "beside an index, it is not the checkpoint")
		})
		for _, name := range users {
			assert.FileExists(t, filepath.Join(dir, name))
		}
	}
}

// A second job saves to the directory at each moment of the first one's Save.
func TestTwoJobsInOneDirectory(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 1, func(r *rank) {
		other, err := r.comm.Dup(r.ctx)
		require.NoError(r, err)
		first, second := r.generation(1), r.generation(2)
		for k, countdown := 1, 0; countdown <= 0; k++ {
			countdown = k
			err := save(r.ctx, r.comm, dir, first, &watched{before: func(string, string) error {
				countdown--
				if countdown == 0 {
					require.NoError(r, save(r.ctx, other, dir, second, unsynced{}, smallChunk))
				}
				return nil
			}}, smallChunk)
			assert.NotErrorIs(r, err, os.ErrNotExist)
			if n := r.loadGeneration(dir); err != nil {
				assert.Equal(r, 2, n)
			} else {
				assert.NotZero(r, n)
			}
		}
	})
}

// elsewhere is a rank's own disk, which has another directory under the same path.
type elsewhere struct {
	unsynced
	dir string
}

func (e elsewhere) OpenFile(path string, flag int) (file, error) {
	return e.unsynced.OpenFile(filepath.Join(e.dir, filepath.Base(path)), flag)
}

func TestDirectoryThatIsNotShared(t *testing.T) {
	dir, own := t.TempDir(), t.TempDir()
	onRanks(t, 2, func(r *rank) {
		require.NoError(r, r.save(dir, r.generation(1)))
		for _, other := range []string{own, filepath.Join(own, "absent")} {
			fsys := []fileSystem{unsynced{}, elsewhere{dir: other}}[r.me]
			r.refused(save(r.ctx, r.comm, dir, r.generation(2), fsys, smallChunk), engine.ErrInvalid, "all ranks must see the same directory")
			assert.Equal(r, 1, r.loadGeneration(dir))
		}
	})
}

func TestCancelledSave(t *testing.T) {
	dir := t.TempDir()
	for _, size := range []int{1, 3} {
		onRanks(t, size, func(r *rank) {
			require.NoError(r, r.save(dir, r.generation(1)))
			c, err := r.comm.Dup(r.ctx)
			require.NoError(r, err)
			ctx, cancel := context.WithCancel(r.ctx)
			defer cancel()
			err = save(ctx, c, dir, r.generation(2), &watched{before: func(op, path string) error {
				if r.me == size-1 && op == "open" && ourFile.MatchString(filepath.Base(path)) {
					cancel()
				}
				return nil
			}}, smallChunk)
			r.refused(err, context.Canceled)
			assert.Equal(r, 1, r.loadGeneration(dir))
		})
	}
}

// saveUntilKilled saves generation 2 to args[0]. Rank args[1] stops before its operation number args[2].
var saveUntilKilled = procs.Define("save until killed", func(ctx context.Context, args []string) error {
	c, err := engine.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	defer c.Close()
	r, count := &rank{ctx: ctx, comm: c}, 0
	return save(ctx, c, args[0], r.generation(2), &watched{before: func(string, string) error {
		count++
		if fmt.Sprint(c.Rank()) == args[1] && fmt.Sprint(count) == args[2] {
			fmt.Println("stopped")
			<-ctx.Done()
		}
		return nil
	}}, smallChunk)
})

func TestKilledRank(t *testing.T) {
	// The root's operations are 5 on the marker, 5 on its file, 7 to commit with the rename as the 6th, and the removals.
	for _, kill := range testkit.Cases([][3]int{{1, 2, 1}, {0, 16, 1}, {0, 18, 2}}, [3]int{0, 1, 1}, [3]int{0, 7, 1}, [3]int{1, 5, 1}, [3]int{0, 17, 2}) {
		ctx, dir, victim := testkit.Context(t), t.TempDir(), kill[0]
		onRanks(t, 2, func(r *rank) { require.NoError(r, r.save(dir, r.generation(1))) })
		job := procs.Start(t, procs.Spec{Program: saveUntilKilled, Size: 2, Args: []string{dir, fmt.Sprint(victim), fmt.Sprint(kill[1])}})
		require.NoError(t, job[victim].Await(ctx, "stopped"))
		require.NoError(t, job[victim].Process.Kill())
		require.Error(t, job[victim].Wait(ctx))
		assert.ErrorContains(t, job[1-victim].Wait(ctx), fmt.Sprint("rank ", victim))
		onRanks(t, 1, func(r *rank) {
			assert.Equal(r, kill[2], r.loadGeneration(dir), "killed at %v", kill)
			require.NoError(r, r.save(dir, r.generation(3)))
			assert.Len(r, fileNames(r, dir), 2)
		})
	}
}

// A marker can outlive its commit: in a backup that copied it meanwhile, or where a rename is a copy.
func TestMarkerOfTheCurrentCheckpoint(t *testing.T) {
	for _, ending := range []string{pending, aborted} {
		dir := t.TempDir()
		full := &watched{before: func(op, _ string) error { return map[string]error{"write": syscall.ENOSPC}[op] }}
		onRanks(t, 1, func(r *rank) {
			require.NoError(r, r.save(dir, r.generation(1)))
			stale := marker(dir, ourFile.FindStringSubmatch(fileNames(r, dir)[0])[1], ending)
			r.write(stale, nil)
			r.refused(save(r.ctx, r.comm, dir, r.generation(2), full, smallChunk), syscall.ENOSPC)
			assert.Equal(r, 1, r.loadGeneration(dir))

			r.write(stale, nil)
			require.NoError(r, r.save(dir, r.generation(3)))
			assert.Len(r, fileNames(r, dir), 2)
		})
	}
}

// copying is a file system on which a rename is a copy and a removal. That of the marker fails.
type copying struct{ unsynced }

func (c copying) Rename(from, to string) error {
	if filepath.Base(to) != indexName {
		return c.unsynced.Rename(from, to)
	}
	data, err := os.ReadFile(from)
	return errors.Join(err, os.WriteFile(to, data, 0o666), syscall.EIO)
}

func TestRenameThatFailsHalfway(t *testing.T) {
	dir := t.TempDir()
	onRanks(t, 1, func(r *rank) {
		require.NoError(r, r.save(dir, r.generation(1)))
		r.refused(save(r.ctx, r.comm, dir, r.generation(2), copying{}, smallChunk), syscall.EIO)
		assert.Equal(r, 2, r.loadGeneration(dir))
	})
}

// Hugging Face's cache has links to files that other revisions share.
func TestSaveOverLinks(t *testing.T) {
	blobs, dir := t.TempDir(), t.TempDir()
	files := map[string]string{indexName: `{"weight_map":{"w":"model-1-of-1.safetensors"}}`, "model-1-of-1.safetensors": "weights"}
	for name, text := range files {
		require.NoError(t, os.WriteFile(filepath.Join(blobs, name), []byte(text), 0o666))
		if err := os.Symlink(filepath.Join(blobs, name), filepath.Join(dir, name)); err != nil {
			t.Skip("needs symbolic links:", err)
		}
	}
	onRanks(t, 1, func(r *rank) {
		require.NoError(r, r.save(dir, r.generation(1)))
		assert.Equal(r, 1, r.loadGeneration(dir))
	})
	assert.Len(t, fileNames(t, dir), 2)
	for name, text := range files {
		kept, err := os.ReadFile(filepath.Join(blobs, name))
		require.NoError(t, err)
		assert.Equal(t, text, string(kept))
	}
}
