// Package cli is the command line of the examples that train.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/examples/internal/fashion"
)

// limit is far beyond any useful setting, and keeps products from overflowing.
const limit = 1_000_000

// Run parses the flags and calls run. On an error it exits, after run's deferred
// calls have closed what it opened.
func Run(name string, run func(ctx context.Context) error) {
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(flag.CommandLine.Output(), "unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background()); err != nil {
		log.SetFlags(0)
		log.Fatal(name, ": ", err)
	}
}

// RunOnFashion is Run for an example that learns Fashion-MNIST.
func RunOnFashion(name string, run func(ctx context.Context, train, test fashion.Set) error) {
	dir := flag.String("data", "", "`folder` with Fashion-MNIST's four IDX files (default: an embedded sample)")
	Run(name, func(ctx context.Context) error {
		train, test, err := fashion.Load(*dir)
		if err != nil {
			return err
		}
		return run(ctx, train, test)
	})
}

// Choice defines a flag whose value is the name of one of the options.
func Choice[T any](name, initial, usage string, options map[string]T) *T {
	value, names := options[initial], strings.Join(slices.Sorted(maps.Keys(options)), " or ")
	flag.Func(name, fmt.Sprintf("%s: %s (default %s)", usage, names, initial), func(text string) error {
		option, found := options[text]
		if !found {
			return fmt.Errorf("want %s", names)
		}
		value = option
		return nil
	})
	return &value
}

// withDefault adds a default above zero to a flag's usage. Any other stands for a rule, which usage explains.
func withDefault[T int | float64](usage string, value T) string {
	if value <= 0 {
		return usage
	}
	return fmt.Sprintf("%s (default %v)", usage, value)
}

// Positive defines a flag for a number above zero.
func Positive[T int | float64](name string, value T, usage string) *T {
	flag.Func(name, withDefault(usage, value), func(text string) error {
		x, err := strconv.ParseFloat(text, 64)
		if err != nil || !(x > 0 && x <= limit) {
			return fmt.Errorf("want a number above 0 and up to %d", limit)
		}
		value = T(x)
		if float64(value) != x {
			return fmt.Errorf("want a whole number from 1 to %d", limit)
		}
		return nil
	})
	return &value
}

// Count defines a flag for a whole number that may be zero.
func Count(name string, value int, usage string) *int {
	flag.Func(name, withDefault(usage, value), func(text string) error {
		n, err := strconv.Atoi(text)
		if err != nil || n < 0 || n > limit {
			return fmt.Errorf("want a whole number from 0 to %d", limit)
		}
		value = n
		return nil
	})
	return &value
}

// Int is flag.Int for decimal numbers: it reads "010" as ten, not eight.
func Int(name string, value int, usage string) *int {
	IntVar(&value, name, value, usage)
	return &value
}

// IntVar is to Int as flag.IntVar is to flag.Int.
func IntVar(p *int, name string, value int, usage string) {
	*p = value
	flag.Func(name, withDefault(usage, value), func(text string) (err error) {
		if *p, err = strconv.Atoi(text); err != nil {
			return errors.New("want a whole decimal number")
		}
		return nil
	})
}
