// Tally reads the output of go test -json. It prints what go test alone would, and then
// how many tests were skipped for each reason. It fails if a test failed, or none passed.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
)

func main() {
	log.SetFlags(0)
	if err := tally(os.Stdout, os.Stdin); err != nil {
		log.Fatal("tally: ", err)
	}
}

// event is a line of the input, as "go doc test2json" describes it.
type event struct{ Action, Package, Test, Output string }

type test struct{ pkg, name string }

func tally(out io.Writer, in io.Reader) error {
	var (
		outcomes = map[string]int{}
		reasons  = map[string]int{}
		output   = map[test]string{} // of the tests that have not ended
	)
	for decoder := json.NewDecoder(in); ; {
		var e event
		if err := decoder.Decode(&e); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		t := test{e.Package, e.Test}
		switch {
		case e.Test == "" && e.Output != "PASS\n":
			fmt.Fprint(out, e.Output)
		case e.Action == "output":
			output[t] += e.Output
		case e.Action == "pass" || e.Action == "fail" || e.Action == "skip":
			outcomes[e.Action]++
			switch e.Action {
			case "fail":
				fmt.Fprint(out, output[t])
			case "skip":
				reasons[skipReason(output[t])]++
			}
			delete(output, t)
		}
	}
	for t, text := range output {
		if t.name != "" { // its binary crashed or timed out
			fmt.Fprint(out, text)
		}
	}

	byCount := func(a, b string) int { return cmp.Or(reasons[b]-reasons[a], strings.Compare(a, b)) }
	for _, reason := range slices.SortedFunc(maps.Keys(reasons), byCount) {
		fmt.Fprintf(out, "%5d skipped: %s\n", reasons[reason], reason)
	}
	fmt.Fprintf(out, "%d passed, %d failed, %d skipped\n", outcomes["pass"], outcomes["fail"], outcomes["skip"])
	if outcomes["fail"] > 0 || outcomes["pass"] == 0 {
		return errors.New("a test failed, or none passed")
	}
	return nil
}

var logLine = regexp.MustCompile(`(?m)^\s+\S+\.go:\d+: (.+)$`)

// skipReason returns the last thing that a skipped test logged.
func skipReason(output string) string {
	lines := logLine.FindAllStringSubmatch(output, -1)
	if lines == nil {
		return "no reason given"
	}
	return lines[len(lines)-1][1]
}
