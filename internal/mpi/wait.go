//go:build mpi

package mpi

import (
	"time"

	"github.com/lbcomm/lbcomm/internal/mpi/libmpi"
)

// await repeats test until it reports true or fails, or patient says to stop.
func await(test func() (bool, error), patient func() bool) (done bool, err error) {
	for start := time.Now(); ; libmpi.Pause(time.Since(start)) {
		if done, err = test(); done || err != nil || !patient() {
			return done, err
		}
	}
}

// idle is the test for a slot's requests.
func idle(slot *libmpi.Slot) func() (bool, error) {
	return func() (bool, error) { return slot.Test(quickTests / 16) }
}

func forever() bool { return true }

// within is patient for so long.
func within(d time.Duration) func() bool {
	start := time.Now()
	return func() bool { return time.Since(start) < d }
}
