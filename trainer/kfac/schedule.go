package kfac

import "math"

// A plan says what a compute step does. Every rank works out the same one.
type plan struct {
	step    int
	refresh bool // samples enter the factors
	invert  bool // the factors or the damping have changed
	damping [2]float64
}

// schedule makes the plans of successive compute steps.
type schedule struct {
	cfg     Config
	step    int
	damping [2]float64
}

func newSchedule(cfg Config) schedule {
	return schedule{cfg: cfg, damping: [2]float64{cfg.InputDamping.Start, cfg.ErrorDamping.Start}}
}

// computes reports whether the step at hand is a compute step.
func (s *schedule) computes() bool { return s.step%s.cfg.ComputeInterval == 0 }

// plan changes nothing, since the step may yet be refused.
func (s *schedule) plan() (plan, error) {
	damping := [2]float64{s.cfg.InputDamping.after(s.damping[inputFactor]), s.cfg.ErrorDamping.after(s.damping[errorFactor])}
	if s.cfg.DampingAt != nil {
		damping[inputFactor], damping[errorFactor] = s.cfg.DampingAt(s.step)
		if !positive(damping[inputFactor]) || !positive(damping[errorFactor]) {
			return plan{}, invalid("Config.DampingAt(%d) is %v; want finite positive numbers", s.step, damping)
		}
	}
	refresh := s.step%s.cfg.UpdateInterval.at(s.step) == 0
	return plan{step: s.step, refresh: refresh, invert: refresh || damping != s.damping, damping: damping}, nil
}

// commit counts a compute step.
func (s *schedule) commit(p plan) { s.step, s.damping = p.step+1, p.damping }

// after returns the damping that follows value.
func (d Damping) after(value float64) float64 {
	if d.Start == d.Target { // value may be from a checkpoint with another Config, and would never move
		return d.Target
	}
	fraction := min(2*math.Abs(math.Log10(d.Start/d.Target))/float64(d.Warmup), 1)
	return (1-fraction)*value + fraction*d.Target
}

func (i Interval) at(step int) int {
	if step >= i.Ramp {
		return i.Target
	}
	return i.Start + int(math.Floor(float64(i.Target-i.Start)*float64(step)/float64(i.Ramp)))
}
