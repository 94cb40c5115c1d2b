package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"github.com/lbcomm/lbcomm/cmd/lbcomm/internal/info"
)

func infoCommand() *cobra.Command {
	var asJSON bool
	var layout info.Layout
	cmd := &cobra.Command{
		Use:   "info [flags]",
		Short: "Show what the library finds here, or in a job",
		Long: `Show what the library finds: launcher, cores, vector instructions, interfaces,
GPUs, NCCL, MPI and settings.

Under a launcher, rank 0 also shows the job's nodes, its trainers, and the
transport that carried a message between each pair of ranks.`,
		Example: `  lbcomm info
  lbcomm run -n 4 lbcomm info --procs-per-trainer 2
  srun lbcomm info --json`,
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if layout.ProcsPerTrainer < 0 || layout.GridHeight < 0 {
				return errors.New("--procs-per-trainer and --grid-height cannot be negative")
			}
			found, err := info.Find(context.Background(), version(), layout)
			if err != nil || found == nil {
				return failed(cmd, err)
			}
			if !asJSON {
				return failed(cmd, found.WriteText(cmd.OutOrStdout()))
			}
			out := json.NewEncoder(cmd.OutOrStdout())
			out.SetIndent("", "  ")
			return failed(cmd, out.Encode(found))
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	flags.IntVar(&layout.ProcsPerTrainer, "procs-per-trainer", 0, "in a job, show trainers of `N` ranks (default: one trainer)")
	flags.IntVar(&layout.GridHeight, "grid-height", 0, "and grids of `N` rows (default: near square)")
	return cmd
}
