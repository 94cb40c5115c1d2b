package engine_test

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
)

// BenchmarkCallOverhead is what a call costs apart from its peers: checks, counters and tracing.
func BenchmarkCallOverhead(b *testing.B) {
	run := func(b *testing.B, cfg engine.Config) {
		require.NoError(b, engine.RunLocal(b.Context(), 1, cfg, func(ctx context.Context, c *engine.Comm) (err error) {
			dst, src := make([]float64, 1), make([]float64, 1)
			b.ReportAllocs()
			for err == nil && b.Loop() {
				err = engine.AllReduce(ctx, c, dst, src, engine.Sum)
			}
			return err
		}))
	}
	b.Run("plain", func(b *testing.B) { run(b, engine.Config{}) })
	b.Run("traced", func(b *testing.B) { run(b, engine.Config{Trace: filepath.Join(b.TempDir(), "trace.json")}) })
}
