package checkpoint

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/internal/fault"
)

// A standing is what a rank tells the others at the start of a Restore.
type standing struct {
	Trainer int
	Shared  bool             // all holders of its names are known to mean the same by them
	Unfit   string           // why the rank has no copies to give; empty if it has
	Counts  map[string]int64 // the integers of its state, which tell one step from another
}

func (e *entry) isCount() bool { return e.value != nil && e.value.codec == nil && !e.Type.IsFloat() }

func countsOf(entries []*entry) map[string]int64 {
	counts := map[string]int64{}
	for _, e := range entries {
		switch v := e.value; {
		case !e.isCount():
		case v.variable.CanInt():
			counts[e.Name] = v.variable.Int()
		default:
			counts[e.Name] = int64(v.variable.Uint())
		}
	}
	return counts
}

// highestCounts returns the highest value of each count, and the counts on which ranks differ.
func highestCounts(ranks []standing) (highest map[string]int64, disputed map[string]bool) {
	highest, disputed = map[string]int64{}, map[string]bool{}
	for _, s := range ranks {
		for name, n := range s.Counts {
			if known, ok := highest[name]; ok && known != n {
				disputed[name], n = true, max(known, n)
			}
			highest[name] = n
		}
	}
	return highest, disputed
}

// candidates returns sets of fit ranks that agree on every count that they share, with the latest
// step first. Each fit rank is in at least one.
func candidates(ranks []standing) iter.Seq[[]bool] {
	highest, _ := highestCounts(ranks)
	var fit []int
	lag := make([]float64, len(ranks))
	for rank, s := range ranks {
		if s.Unfit == "" {
			fit = append(fit, rank)
		}
		for name, n := range s.Counts {
			lag[rank] += float64(highest[name]) - float64(n)
		}
	}
	slices.SortStableFunc(fit, func(a, b int) int { return cmp.Compare(lag[a], lag[b]) })

	return func(yield func([]bool) bool) {
		tried := make([]bool, len(ranks))
		for _, first := range fit {
			if tried[first] {
				continue
			}
			sources, agreed := make([]bool, len(ranks)), map[string]int64{}
			maps.Copy(agreed, ranks[first].Counts)
			for _, rank := range fit {
				if ranks[rank].agreesWith(agreed) {
					sources[rank], tried[rank] = true, true
					maps.Copy(agreed, ranks[rank].Counts)
				}
			}
			if !yield(sources) {
				return
			}
		}
	}
}

func (s standing) agreesWith(counts map[string]int64) bool {
	for name, n := range s.Counts {
		if other, ok := counts[name]; ok && other != n {
			return false
		}
	}
	return true
}

// checkComparable refuses a trainer whose ranks differ on counts, unless one of those is common
// to them all. Nobody could tell at which of the steps the other ranks stand.
func (r *restorer) checkComparable() error {
	_, disputed := highestCounts(r.standings)
	fit, holders := map[int]int{}, map[int]map[string]int{} // in each trainer: the ranks, and those with each disputed count
	for _, s := range r.standings {
		if s.Unfit != "" {
			continue
		}
		fit[s.Trainer]++
		if holders[s.Trainer] == nil {
			holders[s.Trainer] = map[string]int{}
		}
		for name := range s.Counts {
			if disputed[name] {
				holders[s.Trainer][name]++
			}
		}
	}
	for _, trainer := range slices.Sorted(maps.Keys(holders)) {
		if h := holders[trainer]; len(h) > 0 && !slices.Contains(slices.Collect(maps.Values(h)), fit[trainer]) {
			return r.noCopy(nil, "ranks differ on %q, and others have no such count to tell their step by", slices.Min(slices.Collect(maps.Keys(h))))
		}
	}
	return nil
}

// noCopy returns ErrNoCopy with its reason, and with why some ranks are not among the sources.
// With nil for those, it only names the ranks that are unfit.
func (r *restorer) noCopy(sources []bool, format string, args ...any) error {
	const maxNamed = 4
	var left []int
	text := []string{fmt.Sprintf(format, args...)}
	for rank, s := range r.standings {
		if s.Unfit == "" && (sources == nil || sources[rank]) {
			continue
		}
		left = append(left, r.comm.WorldRank(rank))
		if len(left) <= maxNamed {
			text = append(text, fmt.Sprintf("rank %d %s", r.comm.WorldRank(rank), cmp.Or(s.Unfit, "is at another step")))
		}
	}
	if len(left) > maxNamed {
		text = append(text, fmt.Sprintf("%d more have no copies either", len(left)-maxNamed))
	}
	return fault.New(fault.Invalid, left, "%v: %s", ErrNoCopy, strings.Join(text, "; ")).Because(ErrNoCopy).In(r.op, 0).On(r.comm.Name())
}
