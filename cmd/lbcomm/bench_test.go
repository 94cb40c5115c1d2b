package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestBenchStartsItsOwnRanks(t *testing.T) {
	for _, flags := range []string{"--transport TCP -T 5m", "--alloc -T 300"} {
		got := succeed(t, tool(t, strings.Fields("bench allreduce -n 3 --sizes 8,64K --method osu --iters 2 --warmup_iters 0 --csv "+flags)...))
		require.Len(t, got, 3)
		require.Regexp(t, `^allreduce,3,65536,float,sum,-1,false,.*,0$`, got[2])
	}
}

func TestBenchUnderALauncherReadsNAsIterations(t *testing.T) {
	self, err := os.Executable()
	require.NoError(t, err)
	got := succeed(t, tool(t, "run", "-n", "2", self, "bench", "broadcast", "-n", "5", "-e", "8"))
	require.Equal(t, "# lbcomm bench broadcast, host memory, ranks: 2, warm-up iterations: 1, iterations: 5", got[0])
}

func TestBenchRefusesItsOutputFileBeforeMeasuring(t *testing.T) {
	path := filepath.Join(t.TempDir(), "absent", "out.json")
	got := finish(t, tool(t, "bench", "allreduce", "-J", path))
	require.Equal(t, 1, got.status)
	require.Contains(t, got.stderr, path)
	require.Empty(t, got.stdout)
}

func TestBadBenchLines(t *testing.T) {
	requireRefused(t, map[string]string{
		"bench":                                  "no OP",
		"bench allreduc":                         `operation "allreduc": want one of allreduce,`,
		"bench pingpong":                         "wants at least 2 ranks",
		"bench reduce -n 2 -r 2":                 "--root 2: want 0 to 1",
		"bench reduce -r -1":                     `--root "-1": want a rank`,
		"bench allreduce -n 0":                   "-n 0: want at least 1",
		"bench allreduce -b 2M -e 1M":            "-b 2 MiB is more than -e 1 MiB",
		"bench allreduce -e 4Q":                  "want a whole number of bytes",
		"bench allreduce -e 9999G":               "want at most 64 GiB",
		"bench allreduce -i 1":                   "too many sizes",
		"bench allreduce -f 1":                   "-f 1: want 2 to",
		"bench allreduce --iters -1":             "--iters -1: want at least 1",
		"bench allreduce -a 4":                   "--average 4: want",
		"bench allreduce -d text":                `--datatype "text": want one of int8,`,
		"bench allreduce -o xor":                 "want an integer type",
		"bench allreduce --transport udp":        `--transport "udp": want one of auto, shm, tcp`,
		"bench allreduce --backend gloo":         `--backend "gloo": want one of builtin, mpi, nccl`,
		"bench allreduce -T nan":                 `--timeout "nan": want a duration`,
		"bench requests -d half":                 "the pattern requests wants sum and float",
		"bench allreduce -g 8":                   "-g 8: want 0 or 1",
		"bench allreduce -g 1 --alloc":           "want one of them",
		"bench allreduce --backend nccl":         "pass -g 1",
		"bench allreduce --method peers -d half": "wants sum and float",
	})
}
