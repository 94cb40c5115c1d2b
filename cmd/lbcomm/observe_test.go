package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/cmd/lbcomm/internal/info"
	"github.com/lbcomm/lbcomm/internal/core/meter/trace"
)

// The sample is what a release wrote, and stands for the traces that users have kept.
func TestVersion1SampleIsUnchangedAndReadWhole(t *testing.T) {
	const path = "testdata/trace-v1.json"
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "7678faaf901186d2e761eb4e3c9f833f8d86112312037d0b7a672d7bc18c8d64", fmt.Sprintf("%x", sha256.Sum256(text)),
		"the sample must never be regenerated; add one for a new version beside it")

	got, err := trace.ReadFiles(path)
	require.NoError(t, err)
	require.False(t, got.Truncated)
	require.Len(t, got.Ranks, 4)
	type totals struct {
		calls, spans         int
		sent, received, wire int64
		time, wait           time.Duration
	}
	var sum totals
	for _, rank := range got.Ranks {
		require.Equal(t, []any{"node0", 1, 1}, []any{rank.Host, rank.Joined, rank.Left})
		sum.calls, sum.spans = sum.calls+len(rank.Calls), sum.spans+len(rank.Spans)
		for _, c := range rank.Calls {
			sum.sent, sum.received = sum.sent+c.Sent, sum.received+c.Received
			sum.time, sum.wait = sum.time+c.End-c.Start, sum.wait+c.Wait
		}
		for _, bytes := range rank.Sent {
			sum.wire += bytes
		}
	}
	require.Equal(t, totals{calls: 188, spans: 96, sent: 16422912, received: 16422912, wire: 16459160, time: 391728996, wait: 377473010}, sum) // as a plain JSON parser adds them up
}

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

func TestOutputsReplaceOnlyTheirOwnKind(t *testing.T) {
	sample, err := os.ReadFile("testdata/trace-v1.json")
	require.NoError(t, err)
	for line, output := range map[string]string{
		"report train.json": "train.html", "report train.json -o page": "page", "bench barrier -J results": "results",
	} {
		dir := t.TempDir()
		command := func() *exec.Cmd {
			cmd := tool(t, strings.Fields(line)...)
			cmd.Dir = dir
			return cmd
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, "train.json"), sample, 0o600))
		succeed(t, command())
		succeed(t, command())

		require.NoError(t, os.WriteFile(filepath.Join(dir, output), []byte("my notes"), 0o600))
		got := finish(t, command())
		require.Equal(t, 1, got.status, line)
		require.Regexp(t, output+" is not .*, and is left alone", got.stderr)
		kept, err := os.ReadFile(filepath.Join(dir, output))
		require.NoError(t, err)
		require.Equal(t, "my notes", string(kept))
	}
}

func TestReportFindsATracesParts(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "trace.json")
	require.NoError(t, os.Mkdir(path+".ranks", 0o700))
	succeed(t, tool(t, "run", "-n", "3", "--trace", filepath.Join(path+".ranks", "%r.json"), self, "info"))
	require.NoError(t, os.Rename(filepath.Join(path+".ranks", "0.json"), path))
	succeed(t, tool(t, "report", path))
	page, err := os.ReadFile(strings.TrimSuffix(path, "json") + "html")
	require.NoError(t, err)
	require.Contains(t, string(page), "3 ranks on 1 host")
	require.NotContains(t, string(page), "not in these files")
}

func TestInfoAloneHidesTheToken(t *testing.T) {
	cmd := tool(t, "info")
	cmd.Env = append(cmd.Env, "LBCOMM_TOKEN=swordfish", "LBCOMM_TIMEOUT=90")
	text := strings.Join(succeed(t, cmd), "\n")
	require.Regexp(t, `vector instructions +\S.* in reductions, \S.* in the matrix product`, text)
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
