package main

import (
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// decimal is an integer flag that reads "010" as ten, where pflag reads eight.
type decimal struct{ pflag.Value }

func (d decimal) Set(text string) error {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return errors.New("want a whole decimal number")
	}
	return d.Value.Set(strconv.Itoa(n))
}

// readDecimals makes every integer flag of root's commands a decimal.
func readDecimals(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if flag.Value.Type() == "int" {
				flag.Value = decimal{flag.Value}
			}
		})
	}
}
