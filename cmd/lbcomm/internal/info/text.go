package info

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/lbcomm/lbcomm/internal/runs"
)

// WriteText writes i for people.
func (i *Info) WriteText(w io.Writer) error {
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "lbcomm\t%s\nhost\t%s\nlauncher\t%s\n", i.Version, i.Host, i.Launcher)
	if p := i.Processors; p.Cores == 0 {
		fmt.Fprintf(out, "hardware threads\t%d\n", p.Threads)
	} else {
		fmt.Fprintf(out, "cores\t%d (hardware threads: %d)\n", p.Cores, p.Threads)
	}
	for n, node := range i.Processors.NUMANodes {
		fmt.Fprintf(out, "NUMA node %d\t%s\n", n, runs.Of("CPU", slices.Sorted(slices.Values(slices.Concat(node...)))))
	}
	fmt.Fprintf(out, "vector instructions\t%s in reductions, %s in the matrix product\n", i.Vectors, i.ProductVectors)
	for _, f := range i.Interfaces {
		fmt.Fprintf(out, "interface %s\t%s\n", f.Name, strings.Trim(fmt.Sprint(f.Addrs), "[]"))
	}
	if !i.CUDA.Available || len(i.GPUs) == 0 {
		fmt.Fprintf(out, "GPUs\tnone: %s\n", cmp.Or(i.CUDA.Reason, "the driver sees none"))
	}
	for n, gpu := range i.GPUs {
		fmt.Fprintf(out, "GPU %d\t%s\n", n, cmp.Or(gpu.Err, fmt.Sprintf("%s, %d MiB", gpu.Name, gpu.Memory>>20)))
	}
	fmt.Fprintf(out, "NCCL\t%v\nMPI\t%v\n\n", i.NCCL, i.MPI)

	fmt.Fprintln(out, "setting\tvalue")
	for _, s := range i.Settings {
		if !s.Set {
			s.Value = strings.TrimSpace(s.Value + " (default)")
		}
		fmt.Fprintf(out, "%s\t%s\n", s.Name, s.Value)
	}
	if i.Job != nil {
		i.Job.writeText(out)
	}
	return out.Flush()
}

func (l Library) String() string {
	if l.Available {
		return "available"
	}
	return "no: " + l.Reason
}

func (j *Job) writeText(out io.Writer) {
	fmt.Fprintf(out, "\nranks\t%d\ntrainers\t%d, each a %d×%d grid\n", len(j.Ranks), j.Trainers, j.GridHeight, j.GridWidth)
	for n, node := range j.Nodes {
		fmt.Fprintf(out, "node %d\t%s: %s\n", n, node.Host, runs.Of("rank", node.Ranks))
	}
	fmt.Fprintln(out, "\nrank\tnode\tprocess\tthreads\ttrainer\tgrid place\ttransports")
	for _, r := range j.Ranks {
		fmt.Fprintf(out, "%d\t%d\t%d\t%d\t%d\t(%d, %d)\t%s\n", r.Rank, r.Node, r.PID, r.Threads, r.Trainer, r.GridRow, r.GridCol, r.reach())
	}
}

// reach returns "shm to rank 1; tcp to ranks 2,3".
func (r Rank) reach() string {
	peers := make(map[string][]int)
	for _, peer := range slices.Sorted(maps.Keys(r.Transports)) {
		peers[r.Transports[peer]] = append(peers[r.Transports[peer]], peer)
	}
	var parts []string
	for _, transport := range slices.Sorted(maps.Keys(peers)) {
		parts = append(parts, transport+" to "+runs.Of("rank", peers[transport]))
	}
	return strings.Join(parts, "; ")
}
