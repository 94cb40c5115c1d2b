package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/cmd/lbcomm/internal/info"
)

// The sample stands for traces that users have kept, so it is never regenerated.
func TestReportOpensVersion1(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.html")
	require.Contains(t, succeed(t, tool(t, "report", "testdata/trace-v1.json", "-o", page))[0], "Rank 2 kept the others waiting")
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, want := range []string{"4 ranks on 1 host", "load batch", "inter-trainer 0", "2 → 3: "} {
		require.Contains(t, string(text), want)
	}
}

func TestReportAndTraceRefuseBadFiles(t *testing.T) {
	for line, want := range map[string]string{
		"report main.go":      "main.go is not a trace",
		"report missing.json": "missing.json",
		"report testdata/trace-v1.json -o ./testdata/trace-v1.json": "would overwrite the trace",
	} {
		got := finish(t, tool(t, strings.Fields(line)...))
		require.Equal(t, 1, got.status, line)
		require.Contains(t, got.stderr, want)
	}
	requireRefused(t, map[string]string{"report": "no FILE", "run -n 1 --trace testdata prog": "not a regular file"})
}

// Whoever takes --trace for a switch names the program as its file.
func TestTraceSparesOtherFiles(t *testing.T) {
	program := filepath.Join(t.TempDir(), "train.go")
	require.NoError(t, os.WriteFile(program, []byte("package main"), 0o600))
	got := finish(t, tool(t, "run", "-n", "2", "--trace", program, "data"))
	require.Equal(t, 2, got.status)
	require.Contains(t, got.stderr, "train.go is not a trace, and is left alone")
	text, err := os.ReadFile(program)
	require.NoError(t, err)
	require.Equal(t, "package main", string(text))
}

func TestInfoAloneHidesTheToken(t *testing.T) {
	cmd := tool(t, "info")
	cmd.Env = append(cmd.Env, "LBCOMM_TOKEN=swordfish", "LBCOMM_TIMEOUT=90")
	text := strings.Join(succeed(t, cmd), "\n")
	require.Regexp(t, `(?s)launcher +none\n.*NCCL.*LBCOMM_TRANSPORT +auto \(default\).*LBCOMM_TIMEOUT +1m30s\n`, text)
	require.NotContains(t, text, "swordfish")
}

func TestInfoInATracedJob(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "trace.json")
	cmd := tool(t, "run", "-n", "4", "--trace", path, self, "info", "--json", "--procs-per-trainer", "2")
	cmd.Env = append(cmd.Env, "LBCOMM_TRANSPORT=tcp")
	var got info.Info
	require.NoError(t, json.Unmarshal([]byte(strings.Join(succeed(t, cmd), "\n")), &got))
	require.Equal(t, []info.Node{{Host: got.Host, Ranks: []int{0, 1, 2, 3}}}, got.Job.Nodes)
	require.Equal(t, map[int]string{0: "tcp", 1: "tcp", 3: "tcp"}, got.Job.Ranks[2].Transports)
	require.Equal(t, 1, got.Job.Ranks[2].Trainer)

	succeed(t, tool(t, "report", path))
	page, err := os.ReadFile(strings.TrimSuffix(path, "json") + "html")
	require.NoError(t, err)
	require.Contains(t, string(page), "4 ranks on 1 host")
}
