package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// respell accepts flags as people type them from habit: long names behind one
// dash, as for Go's own tools, and mpirun's -np. A program's arguments stay as they are.
func respell(root *cobra.Command, args []string) []string {
	cmd, _, err := root.Find(args[:min(1, len(args))])
	if err != nil || cmd == root {
		return args
	}
	cmd.InitDefaultHelpFlag()
	args = slices.Clone(args)
	for i := 1; i < len(args) && args[i] != "--"; i++ {
		if !strings.HasPrefix(args[i], "-") {
			if cmd.Name() == runName {
				break
			}
			continue
		}
		name, value, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		if name == "np" {
			name = "n"
		}
		flag := cmd.Flags().Lookup(name)
		if len(name) == 1 {
			flag = cmd.Flags().ShorthandLookup(name)
		}
		if flag == nil {
			continue // as -n4, or a mistake that cobra reports
		}
		args[i] = "--" + flag.Name
		if hasValue {
			args[i] += "=" + value
		} else if flag.NoOptDefVal == "" {
			i++ // its value
		}
	}
	return args
}
