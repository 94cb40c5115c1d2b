package trace

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// traceTogether traces an empty job whose ranks have those paths.
func traceTogether(t *testing.T, paths ...string) error {
	ranks, ctx := errgroup.WithContext(testkit.Context(t))
	channels := make([][]chan uuid.UUID, len(paths)) // by sender and receiver
	for from := range channels {
		for range paths {
			channels[from] = append(channels[from], make(chan uuid.UUID, 2))
		}
	}
	o := options(t)
	o.Size = len(paths)
	for rank, path := range paths {
		o := o
		o.Rank, o.Path = rank, path
		ranks.Go(func() error {
			r, err := OpenTogether(o, func(mine uuid.UUID) (all []uuid.UUID, _ error) {
				for _, to := range channels[rank] {
					to <- mine
				}
				for _, from := range channels {
					select {
					case id := <-from[rank]:
						all = append(all, id)
					case <-ctx.Done():
						return nil, context.Cause(ctx)
					}
				}
				return all, nil
			})
			if err == nil {
				r.Close()
			}
			return err
		})
	}
	return ranks.Wait()
}

// joins returns how often each rank joined in the files.
func joins(t *testing.T, paths ...string) (counts []int) {
	got, err := ReadFiles(paths...)
	require.NoError(t, err)
	for _, rank := range got.Ranks {
		counts = append(counts, rank.Joined)
	}
	return counts
}

func TestRanksShareTheFilesWhoseLocksTheySee(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("b", nil, 0o600))
	require.NoError(t, os.Symlink("b", "also b"))
	for job := 1; job <= 2; job++ {
		require.NoError(t, traceTogether(t, "a", "b", "./a", "b", "also b"))
		assert.Equal(t, []int{job, 0, job, 0, 0}, joins(t, "a"))
		assert.Equal(t, []int{0, job, 0, job, job}, joins(t, "b"))
	}
	files, err := os.ReadDir(".")
	require.NoError(t, err)
	assert.Len(t, files, 3)
}

func TestAnyRankRefusesAnotherKindOfFile(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("notes", []byte("notes"), 0o600))
	assert.ErrorContains(t, traceTogether(t, "trace", "notes"), "notes is not a trace")
	assert.NoError(t, traceTogether(t, "trace"), "the lock has been released")
}

// writePart writes the part of one rank, as if it could not share the file.
func writePart(t *testing.T, o Options, rank int) string {
	o.Path, o.Rank = partPath(o.Path, rank), rank
	require.NoError(t, os.MkdirAll(filepath.Dir(o.Path), 0o700))
	open(t, o).Close()
	return o.Path
}

func TestPartsOfTheSameJobAreReadOnce(t *testing.T) {
	o := options(t)
	o.Size = 3
	open(t, o).Close()
	part := writePart(t, o, 1)
	o.Job = uuid.New()
	stale := writePart(t, o, 2)
	for _, paths := range [][]string{{o.Path}, {o.Path, o.Path + partsSuffix}, {part, o.Path, part, o.Path}} {
		assert.Equal(t, []int{1, 1, 0}, joins(t, paths...))
	}
	_, err := ReadFiles(o.Path, stale)
	assert.ErrorIs(t, err, errOtherJob)
}

func TestANewTraceRemovesOnlyOldParts(t *testing.T) {
	o := options(t)
	old, notes := writePart(t, o, 1), partPath(o.Path, 2)
	require.NoError(t, os.WriteFile(notes, []byte("notes"), 0o600))
	o.Job = uuid.New()
	open(t, o).Close()
	assert.NoFileExists(t, old)
	assert.FileExists(t, notes)
	assert.Equal(t, []int{1}, joins(t, o.Path))
}

func TestRepairKeepsToTheFilesOfItsRanks(t *testing.T) {
	o := options(t)
	open(t, o).Close()
	paths := []string{o.Path, writePart(t, o, 1), writePart(t, o, 2), writePart(t, o, 3)}
	for _, path := range paths {
		require.NoError(t, os.Truncate(path, int64(len(headerOf(o.Job))+5)))
	}
	require.NoError(t, Repair(o.Path, 2, 2))
	broken := slices.DeleteFunc(slices.Clone(paths), func(path string) bool {
		text, err := os.ReadFile(path)
		return err == nil && json.Valid(text)
	})
	assert.Equal(t, paths[:2], broken)
}
