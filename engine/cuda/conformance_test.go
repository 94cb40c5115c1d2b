package cuda_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/engine/cuda"
	"github.com/lbcomm/lbcomm/internal/testing/fakegpu"
	"github.com/lbcomm/lbcomm/internal/testing/gputest"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	procs.Serve()
	testkit.Main(m)
}

var reproducible = engine.Config{Reproducible: true, Logger: zap.NewNop()}

// On the fake, ordinals below secondGPU are processes that share the first GPU.
const secondGPU = fakegpu.ProcessesPerGPU

// oneNode places ranks on the given ordinals of one node.
func oneNode(ordinals ...int) (places []gputest.Place) {
	for _, ordinal := range ordinals {
		places = append(places, gputest.Place{Ordinal: ordinal})
	}
	return places
}

func TestConformanceOnTheFake(t *testing.T) {
	for name, c := range map[string]struct {
		places []gputest.Place
		suite  func(*gputest.Rank)
		staged bool
	}{
		"alone":          {oneNode(0), gputest.Conform, false},
		"one GPU":        {oneNode(0, 1, 0, 2), gputest.Succeed, false},
		"no peer access": {oneNode(0, secondGPU, 1), gputest.Succeed, true},
		"peers":          {oneNode(0, secondGPU, 2*secondGPU+1), gputest.Conform, false},
		"two nodes":      {[]gputest.Place{{Node: 0}, {Node: 1, Ordinal: 1}, {Node: 0, Ordinal: 2}}, gputest.Conform, false},
	} {
		t.Run(name, func(t *testing.T) {
			gputest.UseFake(t).NoPeerAccess = c.staged
			gputest.Goroutines(t, reproducible, c.places, c.suite)
		})
	}
}

func TestConformanceOfGoroutinesOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	for name, places := range map[string][]gputest.Place{
		"alone":          oneNode(0),
		"two":            oneNode(0, 0),
		"peers":          {{Posed: true}, {Ordinal: 1, Posed: true}, {Ordinal: 2, Posed: true}},
		"no peer access": {{Posed: true, NoPeerAccess: true}, {Ordinal: 1, Posed: true}, {Posed: true, NoPeerAccess: true}},
		"seven":          oneNode(make([]int, 7)...),
		"two nodes":      {{Node: 0}, {Node: 1}, {Node: 0}, {Node: 1}},
	} {
		t.Run(name, func(t *testing.T) { gputest.Goroutines(t, reproducible, places, gputest.Conform) })
	}
}

func reproducibleEnv(int) []string { return []string{"LBCOMM_REPRODUCIBLE=1"} }

func TestConformanceOfProcessesOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	for name, nodes := range map[string][]int{"two": {0, 0}, "four": {0, 0, 0, 0}, "two nodes": {0, 1, 0}} {
		t.Run(name, func(t *testing.T) {
			job := gputest.Processes(t, gputest.Suite, nodes, reproducibleEnv)
			require.NoError(t, job.Wait(testkit.Context(t)))
			assert.NotContains(t, job[0].Output(), "cannot map")
		})
	}
}

var posedSuite = gputest.PosedProgram("conform as peers", gputest.Conform)

func TestConformanceOfPeersOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	job := gputest.Processes(t, posedSuite, []int{0, 0, 0}, reproducibleEnv)
	require.NoError(t, job.Wait(testkit.Context(t)))
	assert.NotContains(t, job[0].Output(), "staging")
}

func TestKilledProcessOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	for name, victim := range map[string]int{"leader": 0, "follower": 2} {
		t.Run(name, func(t *testing.T) {
			gputest.KillOne(t, gputest.Processes(t, gputest.SumForEver, []int{0, 0, 0}, reproducibleEnv), victim)
		})
	}
}

var unexportable = gputest.Program("unexportable", func(r *gputest.Rank) {
	x := r.Filled(1000, 0)
	if r.Comm.Rank() == 1 {
		x = r.Unexportable(1000)
	}
	r.FillLate(x, r.Own(), 0, r.Stream)
	require.NoError(r, cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream))
	r.Scale(x, r.Own(), r.Stream)
	require.NoError(r, cuda.Broadcast(r.Ctx, r.Comm, x, 1, r.Stream))
	r.RequireAll(x, 2*r.Total())
})

func TestUnexportableMemoryOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	require.NoError(t, gputest.Processes(t, unexportable, []int{0, 0, 0}, reproducibleEnv).Wait(testkit.Context(t)))
}

func TestMoreThan4GiBOnTheGPU(t *testing.T) {
	gputest.NeedGPU(t)
	const n = 1<<32 + 100
	gputest.Goroutines(t, reproducible, oneNode(0, 0), func(r *gputest.Rank) {
		x, err := cuda.Alloc[uint8](r.Device, n)
		require.NoError(r, err)
		tail := x.Slice(n-200, n)
		require.NoError(r, cuda.Upload(tail, slices.Repeat([]uint8{uint8(r.Own())}, 200), r.Stream))
		require.NoError(r, cuda.AllReduce(r.Ctx, r.Comm, x, x, engine.Sum, r.Stream))
		assert.Equal(r, slices.Repeat([]uint8{3}, 200), gputest.Get(r, tail))
		assert.Equal(r, make([]uint8, 200), gputest.Get(r, x.Slice(0, 200)))
	})
}
