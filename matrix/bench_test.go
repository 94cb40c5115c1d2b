package matrix_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gonum.org/v1/gonum/blas"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/matrix"
)

// The benchmarks run each rank as a process with GOMAXPROCS=1, because gonum would
// otherwise use every core for a single rank, and ranks would share a heap.

// trialVariable makes the test binary one rank of a trial.
const trialVariable = "MATRIX_BENCH_TRIAL"

// trial is one call on float32 matrices of Size×Size: a Redistribute between two
// layouts, or a Gemm with three.
type trial struct {
	Size    int
	Layouts []matrix.Layout

	Rank, Ranks int
	Addr, Token string
}

type outcome struct {
	Time time.Duration
	// Share is the bytes of the local parts. Allocated is all that the call took
	// from the heap, freed or not, and so bounds what it held.
	Share, Allocated uint64
}

func (tr trial) runRank(ctx context.Context) (result outcome) {
	r := &rank{ctx: ctx, Comm: must(engine.Init(ctx, engine.Config{Rank: tr.Rank, Size: tr.Ranks, Addr: tr.Addr, Token: tr.Token}))}
	defer r.Close()
	g := r.gridOf(0)
	defer g.Close()
	var operands []*matrix.Dist[float32]
	for _, l := range tr.Layouts {
		d := dealt(r, g, tr.Size, tr.Size, l, func(i, j int) float32 { return float32(1 + (i+j)%7) }) // gonum skips zeros
		local := dims(d.Local())
		operands, result.Share = append(operands, d), result.Share+uint64(4*local[0]*local[1])
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	check(r.Barrier(ctx))
	start := time.Now()
	if len(operands) == 2 {
		check(matrix.Redistribute(ctx, operands[1], operands[0]))
	} else {
		check(matrix.Gemm(ctx, blas.NoTrans, blas.NoTrans, 1, operands[0], operands[1], 0, operands[2]))
	}
	check(r.Barrier(ctx))
	result.Time = time.Since(start)
	runtime.ReadMemStats(&after)
	result.Allocated = after.TotalAlloc - before.TotalAlloc
	return result
}

func serveTrial(encoded string) {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Deadline)
	defer cancel()
	var tr trial
	check(json.Unmarshal([]byte(encoded), &tr))
	check(json.NewEncoder(os.Stdout).Encode(tr.runRank(ctx)))
}

// run returns rank 0's time, and the largest ratio of memory held to share.
func (tr trial) run(b *testing.B, ranks int) (elapsed time.Duration, held float64) {
	tr.Ranks, tr.Addr, tr.Token = ranks, "file:"+filepath.Join(b.TempDir(), "rendezvous"), uuid.NewString()
	outcomes := make([]outcome, ranks)
	group, ctx := errgroup.WithContext(testkit.Context(b))
	for tr.Rank = range ranks {
		cmd, result := exec.CommandContext(ctx, os.Args[0]), &outcomes[tr.Rank]
		cmd.Env = append(os.Environ(), "GOMAXPROCS=1", trialVariable+"="+string(must(json.Marshal(tr))))
		cmd.Stderr = os.Stderr
		group.Go(func() error {
			output, err := cmd.Output()
			if err != nil {
				return err
			}
			return json.Unmarshal(output, result)
		})
	}
	require.NoError(b, group.Wait())
	for _, o := range outcomes {
		held = max(held, float64(o.Share+o.Allocated)/float64(o.Share))
	}
	return outcomes[0].Time, held
}

func (tr trial) report(b *testing.B, ranks int) {
	var total time.Duration
	var most float64
	for b.Loop() {
		elapsed, held := tr.run(b, ranks)
		total, most = total+elapsed, max(most, held)
	}
	b.ReportMetric(float64(total)/float64(b.N), "ns/op")
	b.ReportMetric(most, "held/share")
}

// BenchmarkGemmSpeedup alternates between one rank and two, as times drift.
func BenchmarkGemmSpeedup(b *testing.B) {
	tr := trial{Size: 2048, Layouts: []matrix.Layout{blocks, blocks, blocks}}
	var one, two time.Duration
	var most float64
	for b.Loop() {
		alone, _ := tr.run(b, 1)
		paired, held := tr.run(b, 2)
		one, two, most = one+alone, two+paired, max(most, held)
	}
	b.ReportMetric(float64(two)/float64(b.N), "ns/op")
	b.ReportMetric(float64(one)/float64(two), "speedup")
	b.ReportMetric(most, "held/share")
}

func BenchmarkGemm(b *testing.B) {
	for _, layouts := range [][]matrix.Layout{{blocks, blocks, blocks}, {rows, columns, blocks}, {columns, columns, rows}} {
		b.Run(fmt.Sprint(layouts), func(b *testing.B) { trial{Size: 2048, Layouts: layouts}.report(b, 4) })
	}
}

func BenchmarkRedistribute(b *testing.B) {
	for _, layouts := range [][]matrix.Layout{
		{blocks, columns}, {rows, columns}, {blocks, layout(matrix.MR, matrix.MC)}, {blocks, {}}, {layout(matrix.Circ, matrix.Circ), blocks},
		{layout(matrix.VC.Block(1024), matrix.Star), layout(matrix.Star, matrix.VC.Block(1024))}, {layout(matrix.MC.Block(64), matrix.MR.Block(64)), blocks},
	} {
		b.Run(fmt.Sprint(layouts), func(b *testing.B) { trial{Size: 4096, Layouts: layouts}.report(b, 4) })
	}
}
