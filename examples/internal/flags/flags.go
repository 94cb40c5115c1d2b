// Package flags adds to package flag the checks that the examples share.
package flags

import (
	"flag"
	"fmt"
	"os"
	"strconv"
)

// limit is far beyond any useful setting, and keeps products from overflowing.
const limit = 1_000_000

// Data defines the flag that says where Fashion-MNIST is.
func Data() *string {
	return flag.String("data", "", "`folder` with Fashion-MNIST's four IDX files (default: an embedded sample)")
}

// Positive defines a flag for a number above zero.
func Positive[T int | float64](name string, value T, usage string) *T {
	flag.Func(name, fmt.Sprintf("%s (default %v)", usage, value), func(text string) error {
		x, err := strconv.ParseFloat(text, 64)
		if err != nil || !(x > 0 && x <= limit) {
			return fmt.Errorf("want a number above 0 and up to %d", limit)
		}
		if value = T(x); float64(value) != x {
			return fmt.Errorf("want a whole number from 1 to %d", limit)
		}
		return nil
	})
	return &value
}

// Parse is flag.Parse for a program that takes nothing but flags.
func Parse() {
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(flag.CommandLine.Output(), "unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
}
