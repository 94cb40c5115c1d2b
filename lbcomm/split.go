package lbcomm

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/vote"
)

// agree gives all ranks of c one verdict on a split, and leaves c sound. They
// must pass the same args; cause is what is wrong with those, if anything.
func agree[A comparable](ctx context.Context, c *engine.Comm, op string, args A, cause error) error {
	all, err := gather(ctx, c, setUp[A](call.AllGather, op), args)
	if err != nil {
		return err
	}
	var blamed []int
	if d := vote.Count(all, c.WorldRank); d != nil {
		blamed, cause = d.Blamed, fmt.Errorf("rank %d passed %+v, rank %d passed %+v; all must pass the same",
			c.WorldRank(d.Odd), all[d.Odd], c.WorldRank(d.Usual), all[d.Usual])
	}
	if cause == nil {
		return nil
	}
	// It names no communicator, so that all trainers refuse a config in the same words.
	return &engine.OpError{Op: op, Ranks: blamed, Err: fmt.Errorf("%w: %w", engine.ErrInvalid, cause)}
}

// setUp describes a call of the Manager's own, which counts no bytes.
func setUp[V any](verb call.Verb, name string) call.Spec {
	spec := specFor[V](verb, 0)
	spec.Name, spec.Uncounted = name, true
	return spec
}

// divisors lists the divisors of n for an error message.
func divisors(n int) string {
	var list []string
	for d := 1; d <= n; d++ {
		if n%d == 0 {
			list = append(list, strconv.Itoa(d))
		}
	}
	return strings.Join(list, ", ")
}

// undo holds what a split has made so far.
type undo []io.Closer

func (u *undo) add(c io.Closer) { *u = append(*u, c) }

// closeIf closes it all if the split has failed.
func (u *undo) closeIf(err *error) {
	if *err == nil {
		return
	}
	for _, c := range *u {
		_ = c.Close() // *err is the one to report
	}
}
