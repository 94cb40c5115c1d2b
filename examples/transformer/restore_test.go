package main

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// A killing is a job that loses a rank, and whether copies of its state survive.
type killing struct {
	layout
	rank int
	live bool
}

var killings = testkit.Cases(
	[]killing{{layout{data: 2, stages: 2, tensor: 1}, 0, true}, {layout{data: 2, stages: 1, tensor: 1, shard: true}, 1, false}},
	killing{layout{data: 3, stages: 1, tensor: 1}, 1, true},
	killing{layout{data: 2, stages: 1, tensor: 2}, 3, true},
	killing{layout{data: 1, stages: 2, tensor: 2}, 0, false},
)

func (k killing) config(dir string) config {
	cfg := tiny(k.layout, 12)
	cfg.double, cfg.checkpoint, cfg.saveEvery = false, dir, 5
	return cfg
}

var mortal = procs.Define("mortal", func(ctx context.Context, args []string) error {
	index, err := strconv.Atoi(args[0])
	if err != nil {
		return err
	}
	cfg := killings[index].config(args[1])
	cfg.heal, cfg.kill = true, &killings[index].rank
	m, err := lbcomm.Init(ctx, engine.Config{})
	if err != nil {
		return err
	}
	return runAs[float32](ctx, m, cfg, shortText())
})

func TestHealedRunEqualsAnUnbrokenOne(t *testing.T) {
	for i, k := range killings {
		t.Run(fmt.Sprint(k), func(t *testing.T) {
			t.Parallel()
			ctx, dir := testkit.Context(t), t.TempDir()
			job := procs.Start(t, procs.Spec{Program: mortal, Size: k.ranks(), Args: []string{strconv.Itoa(i), dir}})
			require.ErrorContains(t, job[k.rank].Wait(ctx), "kills itself")
			job.Restart(t, k.rank)
			require.NoError(t, job.Wait(ctx))
			if k.live {
				assert.Contains(t, job[0].Output(), fmt.Sprintf("restored ranks [%d] from copies", k.rank))
			} else {
				assert.Regexp(t, "falling back: .*no copy of the state has survived.*\nresumed after step", job[0].Output())
			}

			healed, unbroken := finish[float32](t, k.ranks(), k.config(dir)), finish[float32](t, k.ranks(), k.config(""))
			assert.Equal(t, 12, healed.resumed)
			assertAlike(t, unbroken, healed, 0)
		})
	}
}
