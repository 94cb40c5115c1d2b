//go:build linux

// Bench compares lbcomm with Open MPI, MPICH and Gloo on this machine, and writes
// the tables and the plot of docs/performance.md. Run it in its own directory:
//
//	go run .                                               # everything, and save
//	go run . -suites allreduce-shm-2 -sizes 8,2M -rounds 1 # a quick look
//	go run . -suites headline -rounds 3 -save              # measure and replace the main rows
//
// All libraries are timed by the method of drivers/mpibench.c. In each round every
// library runs once at each of its settings. A setting's time is its median over
// the rounds, and its ratio the median of its time over lbcomm's in the same round.
// At each size the setting with the least ratio counts.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/internal/bytesize"
)

const (
	resultsPath = "results.csv"
	pagePath    = "../docs/performance.md"
	plotName    = "performance.png"
	buildDir    = "../build/bench"
)

type options struct {
	suites         []suite
	peers          []string
	sizes          bytesize.List
	rounds         int
	openMPI, mpich string
	save, render   bool
}

func main() {
	harness.Main("bench", func(ctx context.Context) error {
		o, err := parseFlags(os.Args[1:])
		if err != nil {
			return err
		}
		return run(ctx, o)
	})
}

func parseFlags(args []string) (options, error) {
	o := options{}
	var names []string
	for _, s := range suites {
		names = append(names, s.name)
	}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	pattern := flags.String("suites", "", "run the suites that match this `regexp`, or any of several with commas.\n"+
		"patterns, repeated, overlap and costs are whole tables, and headline is the main rows. The suites:\n"+strings.Join(names, "\n"))
	peers := flags.String("peers", strings.Join(peerNames, ","), "compare with these, or with none")
	flags.Var(&o.sizes, "sizes", "message `sizes`, as in 8,4K,2M (default: each suite's own)")
	flags.IntVar(&o.rounds, "rounds", 5, "runs of each library and setting")
	flags.StringVar(&o.openMPI, "openmpi", "", "Open MPI's installation `prefix` (default: search PATH)")
	flags.StringVar(&o.mpich, "mpich", "", "MPICH's installation `prefix` (default: search PATH)")
	flags.BoolVar(&o.save, "save", false, "put the suites into "+resultsPath+" and the docs; implied without -suites, -peers, -sizes and -rounds")
	flags.BoolVar(&o.render, "render", false, "measure nothing, and write the docs from "+resultsPath)
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	partial := false
	flags.Visit(func(f *flag.Flag) {
		partial = partial || slices.Contains([]string{"suites", "peers", "sizes", "rounds"}, f.Name)
	})
	o.save = o.save || !partial

	words := strings.Split(*pattern, ",")
	wanted, err := regexp.Compile(strings.Join(words, "|"))
	if err != nil {
		return o, fmt.Errorf("-suites: %w", err)
	}
	o.suites = slices.DeleteFunc(slices.Clone(suites), func(s suite) bool {
		inGroup := slices.Contains(words, s.table) || s.headline && slices.Contains(words, "headline")
		return !inGroup && !wanted.MatchString(s.name)
	})
	if *peers != "none" {
		o.peers = strings.Split(strings.ToLower(*peers), ",")
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: want only flags", flags.Arg(0))
	case len(o.suites) == 0:
		return o, fmt.Errorf("-suites %q matches none of %s", *pattern, strings.Join(names, ", "))
	case slices.ContainsFunc(o.peers, func(name string) bool { return !slices.Contains(peerNames, name) }):
		return o, fmt.Errorf("-peers %q: want none, or any of %s", *peers, strings.Join(peerNames, ", "))
	case slices.ContainsFunc(o.sizes, func(size bytesize.Size) bool { return size == 0 || size%4 != 0 || size > 1<<30 }):
		return o, fmt.Errorf("-sizes %v: want multiples of 4 bytes, up to 1 GiB", o.sizes)
	case o.save && len(o.sizes) > 0:
		return o, errors.New("-save with -sizes: only a suite's own sizes are saved")
	case o.rounds < 1:
		return o, fmt.Errorf("-rounds %d: want at least 1", o.rounds)
	}
	o.sizes = slices.Compact(slices.Sorted(slices.Values(o.sizes)))
	return o, nil
}

func run(ctx context.Context, o options) error {
	if _, err := os.Stat("drivers/mpibench.c"); err != nil {
		return errors.New("run this in the repository's bench directory")
	}
	if o.render {
		saved, err := load(resultsPath)
		if err != nil {
			return err
		}
		return publish(saved)
	}
	rig, err := assemble(ctx, o)
	if err != nil {
		return err
	}
	network := "a network namespace with only loopback"
	if err := isolateNetwork(); err != nil {
		log.Printf("no network namespace (%v): using the machine's loopback", err)
		network = "the machine's loopback"
	}
	setup, err := rig.describe(network)
	if err != nil {
		return err
	}

	measured := results{setup: setup}
	for _, s := range o.suites {
		rows, err := rig.measure(ctx, s, o.sizes, o.rounds)
		if err != nil {
			return err
		}
		measured.rows = append(measured.rows, rows...)
		fmt.Print(measured.timesTable(s))
		// Each suite is saved as it ends, so that a failure in a long run loses little.
		if o.save {
			if err := save(results{setup, rows}); err != nil {
				return err
			}
		}
	}
	for _, table := range measured.tables() {
		if table.text != "" {
			fmt.Println(table.text)
		}
	}
	return nil
}

func save(fresh results) error {
	saved, err := load(resultsPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	all := saved.merge(fresh)
	if err := os.WriteFile(resultsPath, all.encode(), 0o666); err != nil {
		return err
	}
	return publish(all)
}

func publish(r results) error {
	page, err := os.ReadFile(pagePath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	updated, err := r.fillPage(string(page))
	if err != nil {
		return fmt.Errorf("%s: %w", pagePath, err)
	}
	if err := os.WriteFile(pagePath, []byte(updated), 0o666); err != nil {
		return err
	}
	return r.plot(filepath.Join(filepath.Dir(pagePath), plotName))
}
