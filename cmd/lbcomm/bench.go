package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/lbcomm/lbcomm/cmd/lbcomm/internal/launch"
	"github.com/lbcomm/lbcomm/cmd/lbcomm/internal/measure"
	"github.com/lbcomm/lbcomm/engine"
	_ "github.com/lbcomm/lbcomm/engine/nccl" // for --backend nccl
	"github.com/lbcomm/lbcomm/internal/settings"
)

var (
	transports = []string{"auto", "shm", "tcp"}
	backends   = []string{"builtin", "mpi", "nccl"}
)

type benchFlags struct {
	measure.Options
	job    launch.Job
	config engine.Config

	backend, timeout        string
	gpus, threads, blocking int
}

func benchCommand() *cobra.Command {
	verbs, patterns, methods, types, ops := measure.Choices()
	f := benchFlags{job: launch.Job{Nodes: 1}}
	cmd := &cobra.Command{
		Use:   "bench OP[,OP...] [flags]",
		Short: "Time collectives and check their results",
		Long: `Time collectives and check their results. OP is all, or any of:
` + wrapped(verbs) + `
It may also be one of these patterns, which make calls as programs do:
` + wrapped(patterns) + `

The flags and columns are those of nccl-tests, but for -n: on its own, bench
starts -n ranks. In a job that a launcher started, -n is --iters.`,
		Example: `  lbcomm bench allreduce -n 4 -b 8 -e 128M -f 2
  mpirun -n 16 lbcomm bench alltoall --method osu`,
		DisableFlagsInUseLine: true,
		ValidArgs:             slices.Concat(verbs, patterns),
		RunE:                  f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(strings.ReplaceAll(name, "_", "-")) // nccl-tests have --warmup_iters
	})
	flags.IntVarP(&f.job.Ranks, "ranks", "n", 0, "start `N` ranks on this machine")
	bindFlag(cmd, &f.job)
	flags.StringVar(&f.Method, "method", "nccl", "time and print as "+strings.Join(methods, ", "))

	flags.VarP(&f.Min, "minbytes", "b", "smallest size (default 8)")
	flags.VarP(&f.Max, "maxbytes", "e", "largest size (default 32M; osu: 1M)")
	flags.IntVarP(&f.Factor, "stepfactor", "f", 0, "multiply the size by this (default 2)")
	flags.VarP(&f.Step, "stepbytes", "i", "add this to the size instead")
	flags.Var(&f.Sizes, "sizes", "exactly these sizes, as in 8,4K,2M")
	flags.StringVarP(&f.Type, "datatype", "d", "float", "all, or any of "+strings.Join(types, ", "))
	flags.StringVarP(&f.Op, "op", "o", "sum", "all, or any of "+strings.Join(ops, ", "))
	flags.StringVarP(&f.Root, "root", "r", "0", "a rank, or all")

	flags.IntVar(&f.Iters, "iters", 0, "timed iterations (default 20; osu: by size)")
	flags.IntVarP(&f.Warmup, "warmup-iters", "w", 0, "untimed iterations (default 1; osu: by size)")
	flags.IntVarP(&f.Checks, "check", "c", 1, "calls whose results are checked, at each size")
	flags.IntVarP(&f.Aggregate, "agg-iters", "m", 1, "nccl: calls in an iteration")
	flags.IntVarP(&f.Average, "average", "a", 1, "nccl: report 0 rank 0's time, 1 the mean, 2 the least, 3 the most")
	flags.IntVarP(&f.blocking, "blocking", "z", 0, "nccl: 1 waits for the GPU after each call")
	flags.BoolVar(&f.InPlace, "in-place", false, "osu: use one buffer where the operation can")
	flags.BoolVar(&f.Full, "full", false, "osu: also print the fastest and slowest rank")
	flags.BoolVar(&f.CSV, "csv", false, "print CSV instead")
	flags.StringVarP(&f.JSONFile, "output-file", "J", "", "also write JSON to `FILE`")

	flags.BoolVar(&f.Alloc, "alloc", false, "take the buffers from engine.Alloc")
	flags.IntVarP(&f.gpus, "ngpus", "g", 0, "1 puts each rank's buffers on a GPU")
	flags.IntVarP(&f.threads, "nthreads", "t", 1, "threads in a rank; only 1")
	flags.StringVar(&f.config.Transport, "transport", "", "auto, shm or tcp")
	flags.StringVar(&f.backend, "backend", "", "builtin, mpi, or with -g 1 nccl")
	flags.StringVarP(&f.timeout, "timeout", "T", "", "`TIME` that a call may take, as in 30 (seconds) or 5m")

	offer(cmd, "method", methods...)
	offer(cmd, "datatype", types...)
	offer(cmd, "op", ops...)
	offer(cmd, "transport", transports...)
	offer(cmd, "backend", backends...)
	return cmd
}

func wrapped(words []string) string {
	var lines []string
	for line := range slices.Chunk(words, 6) {
		lines = append(lines, "  "+strings.Join(line, " "))
	}
	return strings.Join(lines, "\n")
}

// resolve moves what the flags say into the options and the configuration.
func (f *benchFlags) resolve(flags *pflag.FlagSet, args []string) error {
	switch {
	case len(args) == 0:
		return errors.New("no OP: name an operation, such as allreduce")
	case f.gpus < 0 || f.gpus > 1:
		return fmt.Errorf("-g %d: want 0 or 1, and a rank for each GPU", f.gpus)
	case f.threads != 1:
		return fmt.Errorf("-t %d: want 1, and a rank for each thread", f.threads)
	case flags.Changed("ranks") && f.job.Ranks < 1:
		return fmt.Errorf("-n %d: want at least 1", f.job.Ranks)
	case strings.EqualFold(f.backend, "nccl") && f.gpus == 0:
		return errors.New("--backend nccl moves device memory: pass -g 1")
	}
	f.Verbs, f.Device, f.Blocking = args, f.gpus == 1, f.blocking != 0
	for name, value := range map[string]*int{
		"minbytes": (*int)(&f.Min), "maxbytes": (*int)(&f.Max), "iters": &f.Iters, "warmup-iters": &f.Warmup,
	} {
		if !flags.Changed(name) {
			*value = measure.Unset
		}
	}
	var transportErr, backendErr, timeoutErr error
	f.config.Transport, transportErr = parseFlag("transport", f.config.Transport, settings.OneOf(transports...))
	f.backend, backendErr = parseFlag("backend", f.backend, settings.OneOf(backends...))
	f.config.Timeout, timeoutErr = parseFlag("timeout", f.timeout, settings.Duration)
	f.config.Backend = f.backend
	if f.Device && f.backend != "mpi" {
		f.config.Backend, f.config.GPUBackend = "", f.backend
	}
	return cmp.Or(transportErr, backendErr, timeoutErr)
}

// parseFlag reads a setting as the library would, but names the flag in its error.
func parseFlag[T any](name, text string, parse func(string) (T, error)) (value T, err error) {
	if text == "" {
		return value, nil
	}
	value, err = parse(text)
	if err != nil {
		err = fmt.Errorf("--%s %q: %w", name, text, err)
	}
	return value, err
}

func (f *benchFlags) run(cmd *cobra.Command, args []string) error {
	if err := f.resolve(cmd.Flags(), args); err != nil {
		return err
	}
	benchmark, err := measure.New(f.Options)
	if err != nil {
		return err
	}
	// Whatever launcher there is, the library knows it best.
	ctx := context.Background()
	world, err := engine.Init(ctx, f.config)
	if err != nil {
		return failed(cmd, err)
	}
	defer world.Close()
	if world.Size() == 1 && f.job.Ranks > 1 {
		if err := errors.Join(benchmark.Fits(f.job.Ranks), world.Close()); err != nil {
			return err
		}
		return f.launch(cmd, args)
	}
	if world.Size() > 1 && f.job.Ranks > 0 && !cmd.Flags().Changed("iters") {
		benchmark.Iters = f.job.Ranks
	}
	if err := benchmark.Fits(world.Size()); err != nil {
		return err
	}
	return failed(cmd, benchmark.Run(ctx, world, cmd.OutOrStdout()))
}

// launch runs this command, without -n, on -n ranks.
func (f *benchFlags) launch(cmd *cobra.Command, args []string) (err error) {
	f.job.Program, err = os.Executable()
	if err != nil {
		return failed(cmd, err)
	}
	f.job.Args = append([]string{cmd.Name()}, args...)
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name != "ranks" {
			f.job.Args = append(f.job.Args, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	return runJob(f.job)
}
