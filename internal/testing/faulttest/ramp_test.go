//go:build linux

package faulttest

import (
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
)

// A ramp is the numbers first, first+slope, first+2·slope and so on. Ramps are the data of the
// random rounds, since they are quick to make and to check, and their sums are ramps too.
type ramp struct{ first, slope int32 }

// rampOf returns another ramp for each step and source.
func rampOf(step, source int) ramp {
	slope := (source + 1) * 31
	return ramp{int32(step*7919 + slope*(source+1)), int32(slope)}
}

func (a ramp) at(i int) int32   { return a.first + a.slope*int32(i) }
func (a ramp) from(i int) ramp  { return ramp{a.at(i), a.slope} }
func (a ramp) plus(b ramp) ramp { return ramp{a.first + b.first, a.slope + b.slope} }

// sumOfRamps adds those of the first n sources.
func sumOfRamps(step, n int) (sum ramp) {
	for source := range n {
		sum = sum.plus(rampOf(step, source))
	}
	return sum
}

func (a ramp) fill(x []int32) {
	for i := range x {
		x[i] = a.at(i)
	}
}

// holds ends the test unless x, which a call has returned as a success, is the ramp.
func (r *rank) holds(x []int32, want ramp, what any) {
	for i, got := range x {
		if got != want.at(i) {
			require.FailNow(r, "a wrong result was reported as success", "%v: element %d is %d, not %d", what, i, got, want.at(i))
		}
	}
}

// addRamps is an allreduce whose result is checked. Its length goes through several algorithms as the steps go.
func (r *rank) addRamps(c *engine.Comm, step int) error {
	x := make([]int32, 1<<(step%4*5))
	rampOf(step, c.Rank()).fill(x)
	err := engine.AllReduce(r.ctx, c, x, x, engine.Sum)
	if err == nil {
		r.holds(x, sumOfRamps(step, c.Size()), "a sum")
	}
	return err
}

func (r *rank) addUntilFailure(c *engine.Comm) (err error) {
	for step := 0; err == nil; step++ {
		err = r.addRamps(c, step)
	}
	return err
}
