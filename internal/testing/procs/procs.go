// Package procs runs a test's ranks as real processes, by starting the test
// binary again with the environment that a launcher would give it.
//
//	var train = procs.Define("train", func(ctx context.Context, args []string) error { … })
//
//	func TestMain(m *testing.M) { procs.Serve(); testkit.Main(m) }
//
//	func TestTrain(t *testing.T) {
//		job := procs.Start(t, procs.Spec{Program: train, Size: 4})
//		require.NoError(t, job.Wait(testkit.Context(t)))
//	}
package procs

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

const programVariable = "LBCOMM_TEST_PROGRAM"

// Program is what each rank of a job runs.
type Program struct{ name string }

var programs = map[string]func(context.Context, []string) error{}

// Define names a rank's main function. Call it while the package initialises.
// The function gets [Spec.Args], and a context that ends after [testkit.Deadline].
func Define(name string, main func(ctx context.Context, args []string) error) Program {
	if programs[name] != nil {
		panic("procs: two programs are named " + name)
	}
	programs[name] = main
	return Program{name}
}

// Serve must come first in TestMain. In a rank it runs the program and exits:
// with status 0, or with 1 after printing the error. Otherwise it does nothing.
func Serve() {
	name := os.Getenv(programVariable)
	if name == "" {
		return
	}
	go func() {
		// The test holds the other end, so no rank outlives it.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Deadline)
	err := programs[name](ctx, os.Args[1:])
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}
