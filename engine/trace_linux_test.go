package engine_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

const tracedSpans = 10_000 // enough for the ranks to write at once

var writesSpans = defineRank("writes spans", func(ctx context.Context, c *engine.Comm) error {
	for range tracedSpans {
		c.Span("step").End()
	}
	return c.Barrier(ctx)
})

func TestNoEventIsLostWhateverLocksDo(t *testing.T) {
	const size = 4
	type setting struct {
		restriction, name string
		named, written    []string
	}
	for _, c := range testkit.Cases([]setting{
		{"none", "t", []string{"t"}, []string{"t"}},
		{"local flock", "t", []string{"t"}, []string{"t", "t.ranks/1.json", "t.ranks/2.json", "t.ranks/3.json"}},
	}, []setting{
		{"no flock", "t", []string{"t"}, []string{"t", "t.ranks/1.json", "t.ranks/2.json", "t.ranks/3.json"}},
		{"no flock", "t%r", []string{"t0", "t1", "t2", "t3"}, []string{"t0", "t1", "t2", "t3"}},
	}...) {
		t.Run(c.restriction+" "+c.name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			job := procs.Start(t, procs.Spec{
				Program: writesSpans, Size: size, Args: []string{c.restriction, c.restriction, c.restriction, c.restriction},
				Env: func(rank int) []string {
					return []string{"LBCOMM_TRACE=" + c.name, "LBCOMM_HOST_ID=" + strconv.Itoa(rank/2)}
				},
			})
			require.NoError(t, job.Wait(testkit.Context(t)))
			got, err := trace.ReadFiles(c.named...)
			require.NoError(t, err)
			assert.False(t, got.Truncated)
			require.Len(t, got.Ranks, size)
			for i, rank := range got.Ranks {
				assert.Equal(t, []int{tracedSpans, 1, 1}, []int{len(rank.Spans), rank.Joined, rank.Left})
				assert.Empty(t, job[i].Output())
			}
			var written []string
			require.NoError(t, filepath.WalkDir(".", func(path string, entry os.DirEntry, err error) error {
				assert.NotContains(t, path, ".lbcomm-", "a marker has stayed")
				if err != nil || entry.IsDir() {
					return err
				}
				text, err := os.ReadFile(path)
				assert.True(t, json.Valid(text), path)
				written = append(written, path)
				return err
			}))
			assert.Equal(t, c.written, written)
		})
	}
}
