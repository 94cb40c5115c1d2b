// Package conformance checks a communicator against the contracts of package
// engine, through its public API alone, so that one suite serves every
// transport, node layout and back end.
//
// All ranks run a check with the same seed. Each works out its own expected
// output from a serial reference, and returns an error if it got another. No
// check depends on the ranks' sharing a process, and none that passes leaves
// the communicator failed.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
)

// Suite holds what the checks cannot learn from a communicator.
type Suite struct {
	// Reproducible is the job's setting. With it, inputs are floats whose sum
	// depends on the order; without, every order gives the reference's bits.
	Reproducible bool
}

// Check is one part of the suite.
type Check struct {
	Name string
	Run  func(ctx context.Context, c *engine.Comm, seed uint64) error
}

// Checks returns the parts that suit a communicator of any size.
func (s Suite) Checks() []Check {
	return []Check{
		{"verbs", s.verbs},
		{"operators", s.operators},
		{"sizes", s.sizes},
		{"requests in flight", s.inFlight},
		{"barrier", barrier},
		{"counter table", counterTable},
		{"same bits", sameBits},
		{"16-bit accuracy", halfAccuracy},
		{"scans", s.scans},
		{"own operators", s.ownOperators},
		{"own operators that fail", failingOperators},
		{"split", s.split},
		{"goroutines", s.goroutines},
		{"lifetimes", s.lifetimes},
		{"options", s.options},
		{"message sizes", messageSizes},
		{"message order", messageOrder},
		{"message matching", messageMatching},
		{"wildcards", wildcards},
		{"messages to oneself", selfMessages},
		{"messages that do not fit", unfitMessages},
		{"messages of values", valueMessages},
		{"values that do not fit", unfitValues},
		{"bad arguments", badArguments},
		{"bad message arguments", badMessageArguments},
		{"blocks that disagree", disagreeingBlocks},
		{"scans that disagree", disagreeingScans},
	}
}

// Run runs all of [Suite.Checks].
func (s Suite) Run(ctx context.Context, c *engine.Comm, seed uint64) error {
	for _, check := range s.Checks() {
		if err := check.Run(ctx, c, seed); err != nil {
			return fmt.Errorf("%s, on rank %d of %d with seed %d: %w", check.Name, c.Rank(), c.Size(), seed, err)
		}
	}
	return nil
}

// chooser gives all ranks the same choices.
func chooser(seed uint64) Chooser { return rand.New(rand.NewPCG(seed, 0)).IntN }

// onDup runs f on a communicator that it may fail, or leave messages on. No rank
// closes it before all are done.
func onDup(ctx context.Context, c *engine.Comm, f func(*engine.Comm) error, opts ...engine.CommOption) error {
	dup, err := c.Dup(ctx, opts...)
	if err != nil {
		return err
	}
	defer dup.Close()
	if err := f(dup); err != nil {
		return err
	}
	return c.Barrier(ctx)
}

func expectEqual[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s is %+v, want %+v", what, got, want)
	}
	return nil
}

// expectError checks that err is an OpError with a sentinel, and mentions each of words.
func expectError(err, sentinel error, words ...string) error {
	var opErr *engine.OpError
	if !errors.Is(err, sentinel) || !errors.As(err, &opErr) {
		return fmt.Errorf("got %s, want an OpError that is %q", describe(err), sentinel.Error())
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			return fmt.Errorf("%s does not mention %q", describe(err), word)
		}
	}
	return nil
}

func describe(err error) string {
	if err == nil {
		return "no error"
	}
	return fmt.Sprintf("the error %q", err.Error())
}

// neighbours returns the ranks before and after c's in a ring.
func neighbours(c *engine.Comm) (previous, next int) {
	return (c.Rank() + c.Size() - 1) % c.Size(), (c.Rank() + 1) % c.Size()
}
