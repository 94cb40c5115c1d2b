package pipeline

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
)

// simulate returns what each stage does at each tick, if a pass takes one tick and a
// transfer none. It fails the test on a deadlock.
func simulate(t *testing.T, s Schedule, stages, microBatches int) [][]string {
	type event struct {
		stage int
		action
	}
	todo, ticks, ended := make([][]action, stages), make([][]string, stages), map[event]int{}
	for stage := range todo {
		todo[stage] = trainingOrder(microBatches, s.slots(stage, stages, microBatches))
	}
	for tick := 1; len(ended) < 2*stages*microBatches; tick++ {
		before := len(ended)
		for stage, actions := range todo {
			ticks[stage] = append(ticks[stage], ". ")
			if len(actions) == 0 {
				continue
			}
			a := actions[0]
			source := stage + [...]int{forward: -1, backward: 1}[a.direction]
			if at := ended[event{source, a}]; source >= 0 && source < stages && (at == 0 || at == tick) {
				continue
			}
			todo[stage], ended[event{stage, a}] = actions[1:], tick
			ticks[stage][tick-1] = fmt.Sprintf("%c%d", "FB"[a.direction], a.index)
		}
		require.Greater(t, len(ended), before, "%v deadlocks on %d stages and %d micro-batches", s, stages, microBatches)
	}
	return ticks
}

func TestTheManualsTimelines(t *testing.T) {
	for s, want := range map[Schedule][]string{
		OneForwardOneBackward: {
			"F0 F1 F2 .  .  B0 F3 B1 F4 B2 .  B3 .  B4",
			".  F0 F1 .  B0 F2 B1 F3 B2 F4 B3 .  B4 . ",
			".  .  F0 B0 F1 B1 F2 B2 F3 B3 F4 B4 .  . ",
		},
		GPipe: {
			"F0 F1 F2 F3 F4 .  .  .  .  B0 B1 B2 B3 B4",
			".  F0 F1 F2 F3 F4 .  .  B0 B1 B2 B3 B4 . ",
			".  .  F0 F1 F2 F3 F4 B0 B1 B2 B3 B4 .  . ",
		},
	} {
		for stage, ticks := range simulate(t, s, 3, 5) {
			assert.Equal(t, want[stage], strings.Join(ticks, " "), s)
		}
	}
}

func TestSchedulesIdleOnlyToFillAndDrain(t *testing.T) {
	for _, s := range []Schedule{OneForwardOneBackward, GPipe} {
		for stages := 1; stages <= 9; stages++ {
			for microBatches := 1; microBatches <= 12; microBatches++ {
				assert.Len(t, simulate(t, s, stages, microBatches)[0], 2*(microBatches+stages-1), s)
			}
		}
	}
}

func TestOrderUsesAllItsSlotsAndNoMore(t *testing.T) {
	for microBatches := range 12 {
		for slots := min(1, microBatches); slots <= microBatches; slots++ {
			var done [2]int
			peak := 0
			for _, a := range trainingOrder(microBatches, slots) {
				require.Equal(t, done[a.direction], a.index)
				done[a.direction]++
				require.GreaterOrEqual(t, done[forward], done[backward])
				peak = max(peak, done[forward]-done[backward])
			}
			assert.Equal(t, [2]int{microBatches, microBatches}, done)
			assert.Equal(t, slots, peak)
		}
	}
}

func TestSplit(t *testing.T) {
	for samples := range 20 {
		for microBatches := 1; microBatches < 9; microBatches++ {
			rows, err := Split(samples, 3, microBatches)
			require.NoError(t, err)
			require.Len(t, rows, min(samples, microBatches))
			sum := 0
			for _, n := range rows {
				require.Contains(t, []int{rows[0], rows[0] - 3}, n)
				sum += n
			}
			assert.Equal(t, 3*samples, sum)
			assert.True(t, slices.IsSortedFunc(rows, func(a, b int) int { return b - a }))
		}
	}
	for _, bad := range [][3]int{{-1, 1, 1}, {1, 0, 1}, {1, 1, 0}, {math.MaxInt, 2, 1}} {
		_, err := Split(bad[0], bad[1], bad[2])
		assert.ErrorIs(t, err, engine.ErrInvalid, bad)
	}
}
