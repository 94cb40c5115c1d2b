package bootstrap

import (
	"context"
	"errors"
)

// CheckRejoin says why a restarted rank could not find this job again, if that is so.
func (j *Job) CheckRejoin() error {
	switch {
	case j.seat.Broadcast != nil:
		return errors.New("the back end is mpi, whose ranks cannot be replaced")
	case j.seat.usedPMI && len(j.Peers) > 1:
		return errors.New("the job has met through the launcher's PMI, which a restarted rank cannot use again: " +
			"set LBCOMM_ADDR, and number the ranks with LBCOMM_RANK and LBCOMM_SIZE")
	}
	return nil
}

// Rejoin meets the job's ranks again where Join did, and the restarted ones call Join. past is
// the latest generation that this process has run in, or zero for none. j may be closed.
func (j *Job) Rejoin(ctx context.Context, past Generation) (*Job, error) {
	s := j.seat
	s.healing, s.past = true, past
	return s.take(ctx)
}
