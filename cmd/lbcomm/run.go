package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/lbcomm/lbcomm/cmd/lbcomm/internal/launch"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

const runName = "run"

func runCommand() *cobra.Command {
	var job launch.Job
	cmd := &cobra.Command{
		Use:   runName + " -n N [flags] PROGRAM [ARGS...]",
		Short: "Start N ranks of a program",
		Long: `Start N ranks of PROGRAM: an executable, or a Go package directory or file,
which is built once. Everything after PROGRAM is passed to it.

When a rank fails, the job is stopped and that rank's status is returned.
With --restarts the rank is started again instead, for the others to Heal.
Ctrl-C goes to the ranks, and a second one kills them. SIGUSR1 prints what
every rank is doing, and goes to the processes that handle it.`,
		Example: `  lbcomm run -n 4 ./examples/train
  lbcomm run -n 8 --nodes 2 --node-rank 0 --addr node0:29500 ./train -data /data`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("no PROGRAM: name an executable or a Go package directory")
			}
			if !cmd.Flags().Changed("ranks") {
				return errors.New("no -n: put the number of ranks before PROGRAM")
			}
			if job.Nodes > 1 && !cmd.Flags().Changed("node-rank") {
				return errors.New("--nodes needs --node-rank, this node's number from 0")
			}
			job.Program, job.Args = args[0], args[1:]
			return runJob(job)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.IntVarP(&job.Ranks, "ranks", "n", 0, "start `N` ranks on this node")
	flags.BoolVar(&job.Tag, "tag", false, "put the rank before each line of output")
	flags.BoolVar(&job.KeepGoing, "keep-going", false, "let the other ranks run on when one fails")
	flags.IntVar(&job.Restarts, "restarts", 0, "start failed ranks again, `N` times at most in the whole job; implies --keep-going")
	flags.IntVar(&job.Nodes, "nodes", 1, "the job has `N` nodes, each with its own lbcomm run")
	flags.IntVar(&job.NodeRank, "node-rank", 0, "this is node `I`, from 0")
	flags.StringVar(&job.Addr, "addr", "", "the nodes meet at `HOST:PORT` on node 0, or in file:PATH")
	flags.StringVar(&job.Trace, "trace", "", "record every call in `FILE`, for Perfetto and lbcomm report")
	bindFlag(cmd, &job)
	return cmd
}

func bindFlag(cmd *cobra.Command, job *launch.Job) {
	cmd.Flags().StringVar(&job.Bind, "bind", launch.BindCores, "bind each rank to its share of the cores, or none")
	offer(cmd, "bind", launch.BindCores, launch.BindNone)
}

func runJob(job launch.Job) error {
	if err := job.Validate(); err != nil {
		return err
	}
	if job.Trace != "" {
		return runTraced(job)
	}
	return exitWith(launch.Run(job))
}

func runTraced(job launch.Job) error {
	path, err := filepath.Abs(job.Trace) // a rank may change its directory
	if err == nil {
		err = trace.Clear(path)
	}
	if err != nil {
		return fmt.Errorf("--trace: %w", err)
	}
	job.Trace = path
	status := launch.Run(job)
	if err := trace.Repair(path, job.NodeRank*job.Ranks, job.Ranks); err != nil {
		fmt.Fprintln(os.Stderr, "lbcomm: --trace:", err)
	}
	return exitWith(status)
}

func superviseCommand() *cobra.Command {
	return &cobra.Command{
		Use:    launch.SuperviseCommand,
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE:   func(*cobra.Command, []string) error { return exitWith(launch.Supervise()) },
	}
}
