//go:build linux

package faulttest

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/config"
	"github.com/lbcomm/lbcomm/internal/core/watch"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

const boardVariable = "LBCOMM_TEST_BOARD"

var suite *testing.M

// patient is long enough for a diagnosis to be exact on a loaded machine.
var patient = watch.Patience{Answer: time.Second, Latecomers: testkit.Deadline}

// A rank is the test binary, which finds its way to the same subtest.
var sameTest = procs.Define("same test", func(context.Context, []string) error {
	if suite.Run() != 0 {
		return errors.New("the test failed on this rank")
	}
	return nil
})

func TestMain(m *testing.M) {
	suite = m
	procs.Serve()
	_ = flag.Set("test.parallel", "256") // jobs wait for their turn instead; the command line overrides it
	testkit.Main(m)
}

func isRank() bool { return os.Getenv(boardVariable) != "" }

// A job is processes that each run the body of a test.
type job struct {
	size   int
	nodes  int // how many they pose as, in blocks of ranks; 0 for one
	config engine.Config
	env    func(rank int) []string
	args   []string
	// hasty keeps the library's own limits on a diagnosis. Otherwise they are long
	// enough for one to be exact on a loaded machine.
	hasty bool
	// patience, if not zero, replaces those longer limits.
	patience watch.Patience
	// long means that it takes seconds, mostly to wait for a deadline.
	long bool
	// unjoined leaves it to the body to join the job.
	unjoined bool
}

// Long jobs have turns of their own, so that they start first and the others run meanwhile.
var longTurns, shortTurns = make(chan struct{}, 32), make(chan struct{}, 10)

// awaitTurn holds the turn until the test ends.
func (j job) awaitTurn(t *testing.T) {
	turns := shortTurns
	if j.long {
		turns = longTurns
	}
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
}

// onBoth runs the job on each transport. Without testkit.Slow, the test's name picks one.
func (j job) onBoth(t *testing.T, body func(r *rank)) {
	t.Parallel()
	transports := []string{"shm", "tcp"}
	if !testkit.Slow() && !isRank() {
		transports = transports[crc32.ChecksumIEEE([]byte(t.Name()))%2:][:1]
	}
	for _, transport := range transports {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			j := j
			j.config.Transport = transport
			j.run(t, body)
		})
	}
}

// run starts the ranks, and returns their output. In a rank it runs body, closes
// everything, and checks that nothing has leaked.
func (j job) run(t *testing.T, body func(r *rank)) (outputs []string) {
	if isRank() {
		j.play(t, body)
		return nil
	}
	j.awaitTurn(t)
	// The ranks' own deadline comes first, so that they can say where they hung.
	ctx, cancel := context.WithTimeout(t.Context(), testkit.Deadline*3/2)
	defer cancel()
	board := t.TempDir()
	only := "^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"
	ranks := procs.Start(t, procs.Spec{
		Program: sameTest, Size: j.size, Args: append([]string{"-test.run=" + only}, j.args...),
		Env: func(rank int) (env []string) {
			if j.env != nil {
				env = j.env(rank)
			}
			return append(env, boardVariable+"="+board)
		},
	})
	lives := make([][]*procs.Rank, j.size)
	var supervisors sync.WaitGroup
	for rank, r := range ranks {
		supervisors.Go(func() {
			lives[rank] = []*procs.Rank{r}
			for ranks[rank].Await(ctx, replaceMe) == nil {
				ranks.Restart(t, rank)
				lives[rank] = append(lives[rank], ranks[rank])
			}
		})
	}
	supervisors.Wait()
	for rank := range lives {
		for life, r := range lives[rank] {
			process := life*j.size + rank
			if err := r.Wait(ctx); !exists(filepath.Join(board, deathOf(process))) {
				assert.NoError(t, err)
				assert.FileExists(t, filepath.Join(board, pidOf(process)), "the rank did not find the test")
			}
			outputs = append(outputs, r.Output())
		}
	}
	return outputs
}

func (j job) play(t *testing.T, body func(r *rank)) {
	me, err := strconv.Atoi(os.Getenv(jobenv.Rank))
	require.NoError(t, err)
	patience := cmp.Or(j.patience, patient)
	if j.hasty {
		patience = watch.Patience{}
	}
	core, log := observer.New(zap.WarnLevel)
	r := &rank{T: t, ctx: testkit.Context(t), me: me, size: j.size, config: j.config, board: os.Getenv(boardVariable), log: log}
	r.meetings = make(map[string]int)
	r.config.Logger = zap.New(core)
	if j.nodes > 0 {
		r.config.HostID = fmt.Sprint("node ", me*j.nodes/j.size)
	}
	t.Cleanup(func() {
		if t.Failed() {
			r.post(failure, "")
			t.Log("warnings:", r.warnings())
		}
	})
	t.Cleanup(r.baseline())
	t.Cleanup(r.closeAll)
	r.takeOver()
	if j.unjoined {
		body(r)
		return
	}
	world, err := comm.Init(r.ctx, config.Config(r.config), comm.Options{Patience: patience})
	r.world = r.keep((*engine.Comm)(world), err)
	r.meet()
	body(r)
}
