//go:build linux

// Training compares lbcomm's matrix products and training steps with PyTorch on MKL, with
// OpenBLAS and with ScaLAPACK, and writes their table in docs/performance.md. Run it in
// the directory above:
//
//	go run ./training                            # everything, and save
//	go run ./training -suites ddp,kfac -rounds 1 # a quick look
//	go run ./training -suites transformer -save  # measure and replace only these rows
//
// It installs the peers from conda-forge with micromamba, unless -peers holds them.
//
// A local product or an eigensolver is called once, and then at least three times and for 50 ms.
// A step, or a distributed product, follows a barrier, and takes the time of its slowest rank.
// Drivers report the median of those calls. Our transformer is examples/transformer itself,
// which reports rank 0's median step; its ranks meet in every step, to clip the gradients.
//
// In each round every library runs once at each of its settings. A ratio is the median over
// the rounds of a setting's time over lbcomm's in the same round, and in each case the
// setting with the least ratio counts.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

const (
	resultsPath = "training.csv"
	pagePath    = "../docs/performance.md"
)

var (
	pattern = flag.String("suites", "", "run only the suites that match this `regexp`, or any of several with commas")
	saving  = flag.Bool("save", false, "put the suites into "+resultsPath+" and the docs, and keep the others there; implied without -suites")
	rounds  = flag.Int("rounds", 5, "runs of each library and setting")
	peers   = flag.String("peers", "../build/peers", "`directory` for the peers' conda environments")
)

func main() {
	flag.Parse()
	harness.Main("training", run)
}

func run(ctx context.Context) error {
	wanted, err := regexp.Compile(strings.ReplaceAll(*pattern, ",", "|"))
	if err != nil {
		return fmt.Errorf("-suites: %w", err)
	}
	if _, err := os.Stat("drivers/step.py"); err != nil || flag.NArg() > 0 || *rounds < 1 {
		return errors.New("run this in the repository's bench directory, with only flags, and at least one round")
	}
	t, err := findTools(*peers)
	if err != nil {
		return err
	}
	var names []string
	suites := slices.DeleteFunc(t.suites(), func(s suite) bool {
		names = append(names, s.name)
		return !wanted.MatchString(s.name)
	})
	if len(suites) == 0 {
		return fmt.Errorf("-suites %q matches none of %s", *pattern, strings.Join(names, ", "))
	}
	if err := t.prepare(ctx); err != nil {
		return err
	}
	setup, err := t.describe()
	if err != nil {
		return err
	}
	setup = fmt.Sprintf("%d rounds on %s", *rounds, setup)

	var results []result
	for _, s := range suites {
		rows, err := s.measure(ctx, *rounds)
		if err != nil {
			return err
		}
		r := result{s, setup, rows}
		fmt.Println(r.casesTable())
		results = append(results, r)
		// Each suite is saved as it ends, so that a failure in a long run loses little.
		if *saving || *pattern == "" {
			if err := save(resultsPath, pagePath, t.suites(), r); err != nil {
				return err
			}
		}
	}
	fmt.Println(summary(results))
	return nil
}
