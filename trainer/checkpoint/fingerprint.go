package checkpoint

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// A fingerprint sums up a rank's copies.
type fingerprint struct {
	Bulk   string              // a digest of the matrices, or without any, of all but the counts; empty if there is nothing
	Values map[string]checksum // of each other entry
}

// checkValues refuses a value that differs between two ranks whose states are otherwise equal.
// It belongs to the rank, as a seed does, and would be overwritten if it were taken for a sign of
// another step. Where the ranks agree on all counts, verify compares everything anyway.
func (r *restorer) checkValues() error {
	if _, disputed := highestCounts(r.standings); len(disputed) == 0 {
		return nil
	}
	var own fingerprint
	err := r.transfer(func() (err error) {
		own, err = r.fingerprint()
		return err
	})
	if err != nil {
		return err
	}
	all, err := lbcomm.AllGather(r.ctx, r.comm, own)
	if err != nil {
		return err
	}
	firstWith := map[string]int{}
	for rank, f := range all {
		first, seen := firstWith[f.Bulk]
		if !seen || f.Bulk == "" {
			firstWith[f.Bulk] = rank
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(f.Values)) {
			if sum, ok := all[first].Values[name]; ok && sum != f.Values[name] {
				one, other := r.comm.WorldRank(first), r.comm.WorldRank(rank)
				return r.distrust(fault.New(fault.Mismatch, []int{one, other},
					"ranks %d and %d differ on %q, and not on what a step would change; a value of each rank's own needs a name of its own", one, other, name).On(""))
			}
		}
	}
	return nil
}

func (r *restorer) fingerprint() (fingerprint, error) {
	hasMatrix := slices.ContainsFunc(r.held, func(e *entry) bool { return e.value == nil })
	f, bulk := fingerprint{Values: map[string]checksum{}}, sha256.New()
	var read buffer
	for _, e := range r.held {
		sum, err := r.checksumOf(e, &read)
		switch {
		case err != nil:
			return f, err
		case e.isCount() || e.value != nil && hasMatrix:
			f.Values[e.Name] = sum
		case !e.region.empty():
			fmt.Fprintf(bulk, "%q%v%v", e.Name, e.region, sum)
			f.Bulk = fmt.Sprintf("%x", bulk.Sum(nil))
		}
	}
	return f, nil
}
