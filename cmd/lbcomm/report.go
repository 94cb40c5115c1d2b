package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lbcomm/lbcomm/cmd/lbcomm/internal/report"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
	"github.com/lbcomm/lbcomm/internal/outfile"
)

func reportCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "report FILE... [-o PAGE]",
		Short: "Turn a trace into an HTML page",
		Long: `Turn a job's trace into one HTML page that needs no other file: who kept the
others waiting, a timeline, a traffic map, and time by operation.

Name all the files of a job that wrote one for each host or rank. The parts in
a directory FILE.ranks are found without that.`,
		Example: `  lbcomm run -n 4 --trace train.json ./examples/train
  lbcomm report train.json`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, files []string) error {
			if len(files) == 0 {
				return errors.New("no FILE: name a trace from lbcomm run --trace")
			}
			if output == "" {
				output = strings.TrimSuffix(files[0], ".json") + ".html"
			}
			return failed(cmd, writeReport(cmd, files, output))
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "", "write to `PAGE` (default: FILE with .html for .json)")
	return cmd
}

func writeReport(cmd *cobra.Command, files []string, output string) error {
	if err := checkOutput(output, files); err != nil {
		return err
	}
	t, err := trace.ReadFiles(files...)
	if err != nil {
		return err
	}
	if t.Truncated {
		fmt.Fprintf(cmd.ErrOrStderr(), "%s: the trace breaks off or is damaged; the page goes as far as it does\n", cmd.CommandPath())
	}
	r := report.New(filepath.Base(files[0]), t)
	var page bytes.Buffer
	if err := r.WriteHTML(&page); err != nil {
		return err
	}
	if err := os.WriteFile(output, page.Bytes(), 0o666); err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s. %s\nWrote %s\n", r.Verdict, r.Reason, output)
	return err
}

// checkOutput refuses to replace anything but an earlier page.
func checkOutput(output string, files []string) error {
	out, _ := os.Stat(output) // what is absent is the same as no file
	for _, name := range files {
		if in, err := os.Stat(name); err == nil && os.SameFile(in, out) {
			return fmt.Errorf("-o %s would overwrite the trace", output)
		}
	}
	return outfile.Check(output, "a page from lbcomm report", report.Opening)
}
