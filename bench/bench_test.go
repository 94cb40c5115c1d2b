//go:build linux

package main

import (
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/internal/bytesize"
)

// sample has ratios of 8 and 0.5, each against a different peer's second setting.
func sample() results {
	const name = "allreduce-shm-2"
	return results{
		setup: map[string]string{machineKey: "test, 2 cores", mpich: "5.0"},
		rows: []row{
			{name, 8, ours, "default", 3, 0.5, 1, 50},
			{name, 8, openMPI, "default", 3, 9, 18, 50}, {name, 8, openMPI, "tuned", 3, 4, 8, 50}, {name, 8, mpich, "default", 3, 5, 10, 50},
			{name, 4096, ours, "default", 3, 200, 1, 50},
			{name, 4096, openMPI, "default", 3, 300, 1.5, 50}, {name, 4096, mpich, "default", 3, 400, 2, 50}, {name, 4096, mpich, "tuned", 3, 100, 0.5, 50},
			{"memory-shm-8", 0, ours, "default", 3, 7.25, 1, 50},
		},
	}
}

func squeezed(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestRatiosUseTheBestSettingOfTheBestPeer(t *testing.T) {
	require.Contains(t, squeezed(sample().ratiosTable(repeatedTable)), "2 ranks | 2.00x | 0.50x at 4 KiB |")
	require.Contains(t, squeezed(sample().timesTable(repeated("allreduce", shm, 2))),
		"| lbcomm | 0.500 | 200 | | Open MPI | 4.00 | 300 | | MPICH | 5.00 | 100 | | Ratio | 8.00x | 0.50x |")
	require.Contains(t, squeezed(sample().valuesTable(costsTable, "Cost")), "8 ranks | 7.2 MiB |")
	require.Equal(t, "0.99x", harness.Times(0.999))
}

func TestNoRatioWithoutAPeer(t *testing.T) {
	alone := results{rows: sample().rows[:1]}
	require.Empty(t, alone.ratiosTable(repeatedTable))
	require.NotContains(t, alone.timesTable(repeated("allreduce", shm, 2)), "Ratio")
}

func TestResultsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.csv")
	require.NoError(t, os.WriteFile(path, sample().encode(), 0o600))
	loaded, err := load(path)
	require.NoError(t, err)
	require.Equal(t, sample(), loaded)

	for text, want := range map[string]string{"": "want", "# lbcomm bench results, format 3\n": "format 2", formatLine + "\na,b\n": "results.csv:2"} {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		_, err := load(path)
		require.ErrorContains(t, err, want)
	}
}

func TestMergeReplacesWholeSuites(t *testing.T) {
	fresh := results{map[string]string{machineKey: "test, 2 cores"}, []row{{"allreduce-shm-2", 64, ours, "default", 1, 2, 1, 50}}}
	require.Equal(t, []row{fresh.rows[0], sample().rows[8]}, sample().merge(fresh).rows)
	fresh.setup[machineKey] = "another"
	require.Equal(t, fresh, sample().merge(fresh))
}

func TestParseDriver(t *testing.T) {
	sizes := bytesize.List{8, 64}
	values, err := parseDriver("a warning, of sorts\nbcast,2,8,0.25\nbcast,2,64,1.5\n", sizes)
	require.NoError(t, err)
	require.Equal(t, []float64{0.25, 1.5}, values)
	_, err = parseDriver("bcast,2,8,0.25\n", sizes)
	require.ErrorContains(t, err, "no result for 64 B")
	_, err = parseDriver("bcast,2,64,0.25\n", sizes)
	require.ErrorContains(t, err, "unexpected result")
}

// The machine triples its times between the two runs of the second round.
func TestRatioPairsTheRunsOfARound(t *testing.T) {
	require.Equal(t, 2.0, harness.MedianRatio([]float64{2, 6, 6}, []float64{1, 1, 3}))
}

func TestRatioComparesRoundsAtOneDistance(t *testing.T) {
	const near, far = 50, 230
	lbcomm := series{[]float64{30, 20, 20, 20, 20}, []float64{far, near, near, near, near}}
	peer := series{[]float64{120, 40, 40, 120, 120}, []float64{far, near, near + 10, far, far}}
	require.Equal(t, 2.0, peer.ratioTo(lbcomm))
	clear(peer.distances)
	require.Equal(t, 4.0, peer.ratioTo(lbcomm))
}

func TestSuitesAreChosenByNameOrTable(t *testing.T) {
	for pattern, want := range map[string]int{"window": 2, "overlap,window-tcp": 4, "headline": 19} {
		o, err := parseFlags([]string{"-suites", pattern})
		require.NoError(t, err)
		require.Len(t, o.suites, want, pattern)
	}
}

func TestMedian(t *testing.T) {
	require.Equal(t, 2.0, harness.Median([]float64{9, 1, 2}))
	require.Equal(t, 2.5, harness.Median([]float64{9, 3, 1, 2}))
}

func TestPageKeepsItsProse(t *testing.T) {
	page, err := sample().fillPage("Before\n<!-- bench:costs -->stale<!-- /bench:costs -->\nAfter\n")
	require.NoError(t, err)
	require.Regexp(t, `(?s)^Before\n<!-- bench:costs -->\n\n\| Cost.*<!-- /bench:costs -->\nAfter\n.*2\.00x`, page)
	require.NotContains(t, page, "stale")
	again, err := sample().fillPage(page)
	require.NoError(t, err)
	require.Equal(t, page, again)

	_, err = sample().fillPage("<!-- bench:setup -->")
	require.ErrorContains(t, err, "has no <!-- /bench:setup -->")
}

func TestPlot(t *testing.T) {
	path := filepath.Join(t.TempDir(), plotName)
	require.NoError(t, sample().plot(path))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	_, err = png.Decode(file)
	require.NoError(t, err)
}

func TestOnlyAWholeRunSavesUnasked(t *testing.T) {
	for line, want := range map[string]bool{"": true, "-mpich /usr": true, "-rounds 1": false, "-suites tcp -save": true} {
		o, err := parseFlags(strings.Fields(line))
		require.NoError(t, err)
		require.Equal(t, want, o.save, line)
	}
	for _, line := range []string{"-suites nothing", "-suites (", "-peers nccl", "-sizes 6", "-sizes 8 -save", "-rounds 0", "allreduce"} {
		_, err := parseFlags(strings.Fields(line))
		require.Error(t, err, line)
	}
}
