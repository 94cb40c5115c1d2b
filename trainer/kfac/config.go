package kfac

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// Config tunes a Preconditioner. A zero field takes its default.
type Config struct {
	// InputDamping and ErrorDamping are added to the diagonals of A and G.
	InputDamping, ErrorDamping Damping
	// DampingAt, if set, replaces both. Every rank calls it at each compute step with the
	// step's number, from 0, and must get the same finite positive numbers.
	DampingAt func(step int) (input, errors float64)
	// BalanceDamping multiplies the first and divides the second by
	// π = √(mean diagonal of A / mean diagonal of G).
	BalanceDamping bool
	// Decay is the share of its old value that a factor's average keeps.
	// Default 0.99; negative for none.
	Decay float64
	// AcrossTrainers forms the factors from the samples of all trainers, which must all set it,
	// be split alike and take the same steps. The caller averages their gradients, in Passes.
	AcrossTrainers bool

	// ComputeInterval makes each step whose number it divides a compute step. The
	// steps between reuse the inverses, and send nothing between grids. Default 1.
	ComputeInterval int
	// UpdateInterval restricts fresh samples to the compute steps whose number it divides.
	UpdateInterval Interval

	// Scale multiplies the preconditioned gradients. Default 1.
	Scale float64
	// MaxStep limits the learning rate times the norm of a gradient, for weights
	// and bias separately. Default √0.001; negative for none.
	MaxStep float64
	// KLClip, if set, replaces MaxStep. It multiplies all gradients alike, by
	// min(1, √(KLClip / |rate²·Σ⟨F, D⟩|)), where F is what preconditioning and Scale
	// have made of a gradient D.
	KLClip float64

	// InvertOnRoot leaves all decompositions to one rank. Otherwise the factors are
	// dealt by their cost to the secondary ranks, or to those of an unsplit trainer.
	InvertOnRoot bool
	// SpreadPreconditioning deals the layers to the training ranks in the same way. Each
	// preconditions its own, and broadcasts the results. Otherwise each computes all.
	SpreadPreconditioning bool
}

// Damping starts at Start. Each compute step first moves it the fraction
// 2·|log₁₀(Start/Target)|/Warmup of the way to Target.
type Damping struct {
	Start  float64 // default 0.03
	Target float64 // default Start
	Warmup int     // default 100
}

// Interval is a number of steps that goes linearly from Start to Target during
// the first Ramp steps, rounded down.
type Interval struct {
	Start  int // default 1
	Target int // default Start
	Ramp   int // default 100
}

func (c Config) withDefaults() Config {
	for _, d := range []*Damping{&c.InputDamping, &c.ErrorDamping} {
		d.Start = cmp.Or(d.Start, 0.03)
		d.Target = cmp.Or(d.Target, d.Start)
		d.Warmup = cmp.Or(d.Warmup, 100)
	}
	u := &c.UpdateInterval
	u.Start = cmp.Or(u.Start, 1)
	u.Target = cmp.Or(u.Target, u.Start)
	u.Ramp = cmp.Or(u.Ramp, 100)
	c.Decay = max(cmp.Or(c.Decay, 0.99), 0)
	c.ComputeInterval = cmp.Or(c.ComputeInterval, 1)
	c.Scale = cmp.Or(c.Scale, 1)
	c.MaxStep = cmp.Or(c.MaxStep, math.Sqrt(0.001))
	if c.MaxStep < 0 || c.KLClip > 0 {
		c.MaxStep = math.Inf(1)
	}
	return c
}

// validate checks a Config that has its defaults.
func (c Config) validate() error {
	usable := func(d Damping) bool { return positive(d.Start) && positive(d.Target) && d.Warmup > 0 }
	switch u := c.UpdateInterval; {
	case !usable(c.InputDamping):
		return fmt.Errorf("Config.InputDamping is %+v; want finite positive numbers", c.InputDamping)
	case !usable(c.ErrorDamping):
		return fmt.Errorf("Config.ErrorDamping is %+v; want finite positive numbers", c.ErrorDamping)
	case c.Decay >= 1 || math.IsNaN(c.Decay):
		return fmt.Errorf("Config.Decay is %v; want less than 1", c.Decay)
	case c.ComputeInterval < 1:
		return fmt.Errorf("Config.ComputeInterval is %d; want 1 or more", c.ComputeInterval)
	case min(u.Start, u.Target, u.Ramp) < 1:
		return fmt.Errorf("Config.UpdateInterval is %+v; want numbers of 1 or more", u)
	case !positive(c.Scale):
		return fmt.Errorf("Config.Scale is %v; want a finite positive number", c.Scale)
	case math.IsNaN(c.MaxStep):
		return errors.New("Config.MaxStep is NaN; want a number")
	case c.KLClip != 0 && !positive(c.KLClip):
		return fmt.Errorf("Config.KLClip is %v; want a finite positive number, or 0 for none", c.KLClip)
	}
	return nil
}

// describe returns what ranks must agree on. A function's address is not part of that.
func (c Config) describe() []string {
	schedule := fmt.Sprintf("DampingAt set: %t", c.DampingAt != nil)
	c.DampingAt = nil
	return []string{schedule, fmt.Sprintf("%+v", c)}
}

func positive(x float64) bool { return x > 0 && finite(x) }

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }
