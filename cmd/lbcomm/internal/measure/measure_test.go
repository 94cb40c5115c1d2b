package measure

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/bytesize"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func options(verb string) Options {
	return Options{
		Verbs: []string{verb}, Method: "nccl", Type: "float", Op: "sum", Root: "0",
		Sizes: bytesize.List{4800}, Min: Unset, Max: Unset, Iters: 2, Warmup: Unset, Aggregate: 1, Checks: 1, Average: 1,
	}
}

func benchmark(t *testing.T, o Options) *Benchmark {
	b, err := New(o)
	require.NoError(t, err)
	return b
}

func run(t *testing.T, ranks int, b *Benchmark) (string, error) {
	var out strings.Builder
	err := engine.RunLocal(testkit.Context(t), ranks, engine.Config{}, func(ctx context.Context, c *engine.Comm) error {
		return b.Run(ctx, c, &out)
	})
	return out.String(), err
}

func output(t *testing.T, ranks int, o Options) string {
	text, err := run(t, ranks, benchmark(t, o))
	require.NoError(t, err)
	return text
}

// rightRows returns the CSV's rows, after checking that each was checked and right.
func rightRows(t *testing.T, ranks int, o Options) [][]string {
	o.CSV = true
	rows, err := csv.NewReader(strings.NewReader(output(t, ranks, o))).ReadAll()
	require.NoError(t, err)
	for _, row := range rows[1:] {
		require.Equal(t, "0", row[len(row)-1], row)
	}
	return rows[1:]
}

func TestEveryOperation(t *testing.T) {
	for _, alloc := range testkit.Cases([]bool{false}, true) {
		o := options("all")
		o.Root, o.Alloc = "2", alloc
		if !alloc {
			o.Sizes = testkit.Cases(o.Sizes, 0, 4)
		}
		seen := map[string]bool{}
		for _, row := range rightRows(t, 3, o) {
			seen[row[0]] = true
		}
		require.Len(t, seen, len(verbs))
	}
}

func TestPatterns(t *testing.T) {
	o := options("sizes,fresh,requests,window")
	o.Sizes = bytesize.List{0, 8, 4800}
	require.Len(t, rightRows(t, 3, o), 4*3)
}

func TestGradientsAreThoseOfResNet50(t *testing.T) {
	require.Len(t, resNet50(), 161)
	require.Equal(t, 25_557_032, sum(resNet50()))

	o := options("gradients")
	o.Sizes = nil
	b := benchmark(t, o)
	small := *b.verbs[0].pattern
	small.lengths = func(int) []int { return resNet50()[:30] }
	b.verbs[0].pattern = &small
	text, err := run(t, 3, b)
	require.NoError(t, err)
	require.Regexp(t, `\n +1048576 .* 0\n +26214400 .* 0\n# Out of bounds values : 0 OK`, text)
}

func TestEveryTypeAndOperator(t *testing.T) {
	o := options("allreduce")
	o.Type, o.Op, o.Method, o.Warmup = "int8,half", "all", "osu", 0
	want := 8 + 5
	if testkit.Slow() {
		o.Type, want = "all", 6*8+4*5
	}
	require.Len(t, rightRows(t, 3, o), want)
	o.Type = "bfloat16"
	for _, ranks := range testkit.Cases([]int{1}, 6) {
		require.Len(t, rightRows(t, ranks, o), 5)
	}
}

func TestEveryRoot(t *testing.T) {
	o := options("scatter")
	o.Root, o.Method = "all", "osu"
	require.Len(t, rightRows(t, 3, o), 3)
}

func TestACallThatDoesNothingIsWrong(t *testing.T) {
	for _, method := range methods {
		for _, v := range slices.Concat(verbs, patterns[:len(patterns)-1]) { // the last is large
			everyVerb := method.name == "nccl" && testkit.Slow()
			if v.src == empty || !everyVerb && v.name != "broadcast" {
				continue
			}
			o := options(v.name)
			o.Method = method.name
			b := benchmark(t, o)
			open := b.types[0].open
			b.types[0].open = func(ctx context.Context, s *session, t trial) (workload, error) {
				w, err := open(ctx, s, t)
				w.call = func() error { return nil }
				return w, err
			}
			_, err := run(t, 2, b)
			assert.ErrorContains(t, err, "elements were wrong", method.name, v.name)
		}
	}
}

func TestNCCLFormat(t *testing.T) {
	o := options("all_gather")
	o.JSONFile = filepath.Join(t.TempDir(), "out.json")
	text := output(t, 4, o)
	require.Regexp(t, `# +size +count +type +redop +root( +time +algbw +busbw +#wrong){2}\n`, text)
	require.Regexp(t, `\n +4800 +300 +float +none +-1(( +\d+\.\d\d){3} +0){2}\n# Out of bounds values : 0 OK\n# Avg bus bandwidth +: `, text)

	saved, err := os.ReadFile(o.JSONFile)
	require.NoError(t, err)
	var results []result
	require.NoError(t, json.Unmarshal(saved, &results))
	require.Len(t, results, 2)
	require.InEpsilon(t, 4.8/results[0].Micros, results[0].AlgBW, 1e-9)
	require.InEpsilon(t, 0.75*results[0].AlgBW, results[0].BusBW, 1e-9)

	o.Checks = 0
	require.Contains(t, output(t, 2, o), "N/A\n# Out of bounds values : 0 UNCHECKED")
}

func TestOSUFormat(t *testing.T) {
	o := options("alltoall,bw")
	o.Method, o.Full = "osu", true
	text := output(t, 3, o)
	require.Regexp(t, `# Size {9}Avg Latency\(us\) +Min Latency\(us\) +Max Latency\(us\) +Iterations\n4800 {6}([ \d]{17}\.\d\d){3} {11}2\n`, text)
	require.Regexp(t, `# Size +Bandwidth \(MB/s\)\n4800 {6}[ \d]{17}\.\d\d\n$`, text)
}

func TestPeersFormat(t *testing.T) {
	o := options("allreduce,bcast,reduce_scatter,barrier,pingpong")
	o.Method = "peers"
	const us = `,\d+\.\d{3}\n`
	require.Regexp(t, "^allreduce,2,4800"+us+"bcast,2,4800"+us+"reduce_scatter,2,4800"+us+"barrier,2,0"+us+"pingpong,2,4800"+us+"$", output(t, 2, o))
}

func TestBatchesGrowToTenMilliseconds(t *testing.T) {
	var asked []int
	seconds, err := medianBatch(func(calls int) (float64, error) {
		asked = append(asked, calls)
		return float64(len(asked)) / 1000, nil
	})
	require.NoError(t, err)
	require.Equal(t, []int{1, 1, 2, 4, 4, 4, 4, 4, 4, 4, 4}, asked)
	require.Equal(t, 0.008, seconds)
}

func TestSizeRanges(t *testing.T) {
	for _, c := range []struct {
		least, most, step bytesize.Size
		factor            int
		want              bytesize.List
	}{
		{Unset, 64, 0, 0, bytesize.List{8, 16, 32, 64}},
		{Unset, 4, 0, 0, bytesize.List{4}},
		{64 << 20, Unset, 0, 0, bytesize.List{64 << 20}},
		{0, 20, 0, 4, bytesize.List{0, 1, 4, 16}},
		{10, 30, 10, 0, bytesize.List{10, 20, 30}},
		{10, 30, 10, 1, bytesize.List{10, 20, 30}},
	} {
		o := options("allreduce")
		o.Sizes, o.Min, o.Max, o.Step, o.Factor = nil, c.least, c.most, c.step, c.factor
		require.Equal(t, c.want, benchmark(t, o).Sizes)
	}
}
