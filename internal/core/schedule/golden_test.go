package schedule

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/call"
)

var update = flag.Bool("update", false, "rewrite the files in testdata")

func golden(t *testing.T, name, got string) {
	path := filepath.Join("testdata", name)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(got), 0o644))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(want), got, "if the change is meant, run go test -update, and check docs/algorithms.md")
}

func formatStep(p *Plan, s Step) string {
	ref := func(r Ref) string {
		text := fmt.Sprintf("%s+%d", [...]string{"src", "dst", "scratch", "wire"}[r.Space], r.Offset)
		if r.Space == Wire {
			text = fmt.Sprintf("from(%d)", s.Peer)
		}
		if r.Partial {
			text += "'"
		}
		return text
	}
	var text string
	switch s.Action {
	case Send:
		text = fmt.Sprintf("send %s to %v", ref(s.A), p.Peers[s.Peer:][:s.Fanout])
	case Copy:
		text = fmt.Sprintf("set %s = %s", ref(s.Out), ref(s.A))
	case Combine:
		text = fmt.Sprintf("set %s = %s op %s", ref(s.Out), ref(s.A), ref(s.B))
	}
	return fmt.Sprintf("%s, %d of %d", text, s.Count, s.Left)
}

func TestGoldenPlans(t *testing.T) {
	var text strings.Builder
	text.WriteString("Offsets are in bytes, counts in elements; ' marks partials.\n")
	for _, sc := range []scenario{
		{Request: Request{Verb: call.Barrier, Algorithm: "nodes-doubling"}, nodes: []int{0, 1, 0, 2}},
		{Request: Request{Verb: call.Broadcast, Count: 100, Root: 3, Algorithm: "tree"}, nodes: nodesOf(5, 1)},
		{Request: Request{Verb: call.AllReduce, Count: 1 << 20}, nodes: oneNode(2)},
		{Request: Request{Verb: call.AllReduce, Count: 1 << 20}, nodes: nodesOf(2, 1)},
		{Request: Request{Verb: call.AllReduce, Count: 2}, nodes: oneNode(3)},
		{Request: Request{Verb: call.AllReduce, Count: 73, Algorithm: "split"}, nodes: oneNode(3)},
		{Request: Request{Verb: call.AllReduce, Count: 73, Algorithm: "halving"}, nodes: nodesOf(5, 1)},
		{Request: Request{Verb: call.AllReduce, Count: 1 << 15, Algorithm: "nodes-direct"}, nodes: []int{0, 1, 0, 1, 1}},
		{Request: Request{Verb: call.Reduce, Count: 73, Algorithm: "chain", Ordered: true}, nodes: nodesOf(3, 1)},
		{Request: Request{Verb: call.AllGather, Count: 10, Algorithm: "bruck"}, nodes: nodesOf(3, 1)},
	} {
		sc.ElemSize, sc.PartialSize = 4, 4
		s := simulate(t, sc)
		first := s.ranks[0].plan
		fmt.Fprintf(&text, "\n%v of %d on nodes %v: %s, %d passes of %d\n", sc.Verb, sc.Count, sc.nodes, first.Algorithm, first.Passes, first.Stride)
		for r := range s.ranks {
			p := &s.ranks[r].plan
			fmt.Fprintf(&text, "  rank %d, scratch %d\n", r, p.Scratch)
			for _, step := range p.Steps {
				fmt.Fprintf(&text, "    %s\n", formatStep(p, step))
			}
		}
	}
	golden(t, "plans.txt", text.String())
}

func formatBytes(n int) string {
	unit := 0
	for ; n >= 1024; n /= 1024 {
		unit++
	}
	return fmt.Sprint(n, []string{"B", "KiB", "MiB"}[unit])
}

func TestGoldenChoices(t *testing.T) {
	var text strings.Builder
	text.WriteString("The algorithm from each size on: bytes of float32 in the vector or in one block, tried in powers of two.\n")
	for _, shape := range [][2]int{{1, 2}, {1, 4}, {1, 8}, {1, 256}, {2, 1}, {4, 1}, {100, 1}, {2, 2}, {128, 8}} {
		fmt.Fprintf(&text, "\n%d nodes of %d\n", shape[0], shape[1])
		nodes := nodesOf(shape[0]*shape[1], shape[1])
		for verb := range call.GatherV {
			for _, r := range variants(verb, nodes) {
				if r.Algorithm != "" {
					continue
				}
				text.WriteString("  " + verb.String() + map[bool]string{true: ", ordered"}[r.Ordered] + ":")
				for bytes, last := 0, ""; bytes <= 256<<20; bytes = max(4, 2*bytes) {
					r.Count, r.ElemSize, r.PartialSize = bytes/4, 4, 4
					if name := build(scenario{Request: r, nodes: nodes}, 0).Algorithm; name != last {
						fmt.Fprintf(&text, " %s %s", formatBytes(bytes), name)
						last = name
					}
				}
				text.WriteString("\n")
			}
		}
	}

	text.WriteString("\nRank 0 in an allreduce of float32 on 4096 ranks\n")
	for _, perNode := range []int{1, 8} {
		for _, bytes := range []int{8, 256 << 10, 64 << 20} {
			p := build(scenario{Request: Request{Verb: call.AllReduce, Count: bytes / 4, ElemSize: 4, PartialSize: 4}, nodes: nodesOf(4096, perNode)}, 0)
			fmt.Fprintf(&text, "  %d a node, %s: %s, %d passes of %d steps, %d peers\n",
				perNode, formatBytes(bytes), p.Algorithm, p.Passes, len(p.Steps), peersOf(p))
		}
	}
	golden(t, "choices.txt", text.String())
}
