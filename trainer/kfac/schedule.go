package kfac

import "math"

// The two factors of a layer, as indices.
const (
	inputFactor = iota
	errorFactor
)

// A plan says what a step does. Every rank works out the same one.
type plan struct {
	compute bool // inverses that are under way take effect
	refresh bool // samples enter the factors
	invert  bool // the factors or the damping have changed
	damping [2]float64
}

// schedule makes the plans of successive steps.
type schedule struct {
	cfg     Config
	step    int
	damping [2]float64
}

func newSchedule(cfg Config) schedule {
	return schedule{cfg: cfg, damping: [2]float64{cfg.InputDamping.Start, cfg.ErrorDamping.Start}}
}

func (s *schedule) next() plan {
	step, old := s.step, s.damping
	s.step++
	if step%s.cfg.ComputeInterval != 0 {
		return plan{}
	}
	s.damping = [2]float64{s.cfg.InputDamping.after(old[inputFactor]), s.cfg.ErrorDamping.after(old[errorFactor])}
	refresh := step%s.cfg.UpdateInterval.at(step) == 0
	return plan{compute: true, refresh: refresh, invert: refresh || s.damping != old, damping: s.damping}
}

// after returns the damping that follows value.
func (d Damping) after(value float64) float64 {
	fraction := min(2*math.Abs(math.Log10(d.Start/d.Target))/float64(d.Warmup), 1)
	return (1-fraction)*value + fraction*d.Target
}

func (i Interval) at(step int) int {
	if step >= i.Ramp {
		return i.Target
	}
	return i.Start + int(math.Floor(float64(i.Target-i.Start)*float64(step)/float64(i.Ramp)))
}
