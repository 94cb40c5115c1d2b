package call

import "context"

// Conclude ends a collective on p that went on to work on communicators derived
// from p's, with the outcome err on this rank. No rank returns while another is
// still at work, or its next call, by failing, could fail that work. If err is
// not nil it fails p, so that all ranks share the outcome.
func Conclude(ctx context.Context, p Port, name string, err error) error {
	barrier := Spec{Verb: Barrier, Name: name, Uncounted: true}
	if err != nil {
		return p.Fail(barrier, err)
	}
	_, _ = p.Run(ctx, barrier) // the work stands; if p has failed, its next call says so
	return nil
}
