package lbcomm

import (
	"io"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/internal/call"
)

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
