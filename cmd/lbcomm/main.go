// Command lbcomm starts, measures and inspects jobs that use the lbcomm library.
// `lbcomm help` lists its commands.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/lbcomm/lbcomm/engine/mpi"
)

func main() {
	root := rootCommand()
	root.SetArgs(respell(root, os.Args[1:]))
	cmd, err := root.ExecuteC()
	if ended := mpi.Finalize(); err == nil {
		err = failed(cmd, ended)
	}
	if status, ok := errors.AsType[exitError](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\nSee '%[1]s --help'.\n", cmd.CommandPath(), err)
		os.Exit(2)
	}
}

// exitError is the status of a command that has already said why it failed.
// Every other error is a fault in the command line.
type exitError int

func (e exitError) Error() string { return "exit status " + strconv.Itoa(int(e)) }

func exitWith(status int) error {
	if status == 0 {
		return nil
	}
	return exitError(status)
}

// failed reports an error that is not the command line's.
func failed(cmd *cobra.Command, err error) error {
	if err == nil {
		return nil
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s: %v\n", cmd.CommandPath(), err)
	return exitError(1)
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "lbcomm",
		Short:         "Start, measure and inspect jobs that use the lbcomm library",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(runCommand(), benchCommand(), infoCommand(), reportCommand(), superviseCommand())
	readDecimals(root)
	return root
}

func version() string {
	module := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("%s %s %s/%s", module, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// offer has the shell complete a flag with one of choices.
func offer(cmd *cobra.Command, flag string, choices ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(choices, cobra.ShellCompDirectiveNoFileComp)))
}
