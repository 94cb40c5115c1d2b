package measure

import "fmt"

// result is one measurement, as --csv and -J give it.
type result struct {
	Op      string  `json:"op"`
	Ranks   int     `json:"ranks"`
	Bytes   int     `json:"bytes"`
	Type    string  `json:"type"`
	RedOp   string  `json:"redop"`
	Root    int     `json:"root"`
	InPlace bool    `json:"in_place"`
	Micros  float64 `json:"time_us"`
	AlgBW   float64 `json:"algbw_gbs"`
	BusBW   float64 `json:"busbw_gbs"`
	Wrong   int     `json:"wrong"` // or unchecked
}

const (
	csvHeader = "op,ranks,bytes,type,redop,root,in_place,time_us,algbw_gbs,busbw_gbs,wrong"
	unchecked = -1
)

// describe returns t's result without its measurements.
func (t trial) describe() result {
	r := result{Op: t.name, Ranks: t.ranks, Bytes: t.count() * t.elem.size, Type: t.elem.name, RedOp: "none", Root: -1, InPlace: t.inPlace}
	if t.reduces() {
		r.RedOp = opName(t.op)
	}
	if t.root != noRoot {
		r.Root = t.rootRank
	}
	return r
}

// record notes that a call of t takes the given seconds.
func (s *session) record(t trial, seconds float64, wrong int) result {
	r := t.describe()
	r.Micros, r.Wrong = t.micros(seconds), wrong
	if r.Micros > 0 {
		r.AlgBW = t.bytesPerCall() / r.Micros / 1e3
		r.BusBW = r.AlgBW * t.busFactor(t.ranks)
	}
	s.results = append(s.results, r)
	fmt.Fprintf(s.csv, "%s,%d,%d,%s,%s,%d,%t,%.3f,%.4f,%.4f,%d\n",
		r.Op, r.Ranks, r.Bytes, r.Type, r.RedOp, r.Root, r.InPlace, r.Micros, r.AlgBW, r.BusBW, r.Wrong)
	return r
}

// micros converts an iteration's seconds to the microseconds of one of its calls or messages.
func (t trial) micros(seconds float64) float64 { return seconds * 1e6 / float64(max(1, t.calls)) }

func (t trial) bytesPerCall() float64 {
	elements := float64(t.count())
	if t.pattern != nil {
		elements = float64(sum(t.pattern.lengths(t.count()))) / float64(max(1, t.calls))
	}
	return elements * float64(t.elem.size)
}

func totalWrong(results []result) (wrong int) {
	for _, r := range results {
		wrong += max(0, r.Wrong)
	}
	return wrong
}

// title says what a series measures.
func (s *session) title(t trial) string {
	memory := "host memory"
	if s.Alloc {
		memory = "engine.Alloc memory"
	} else if s.Device {
		memory = "device memory"
	}
	return fmt.Sprintf("lbcomm bench %s, %s, ranks: %d", t.name, memory, t.ranks)
}

// orDefault returns count, unless it is Unset.
func orDefault(count, otherwise int) int {
	if count == Unset {
		return otherwise
	}
	return count
}
