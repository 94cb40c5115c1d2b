package launcher

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// maxSearched is the most nodes on which every rank looks for rank 0 at once.
const maxSearched = 64

func slurm(e *environment, p *Place) {
	p.JobID = e.join("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID")
	p.Name, p.HostsExist, p.Remedy = p.JobID, true, "start the step with srun --mpi=pmi2"
	hosts := expandHosts(e.text("SLURM_STEP_NODELIST"), jobenv.MaxRanks)
	if e.optional("SLURM_STEP_NUM_NODES") == 1 && len(hosts) <= 1 {
		p.LocalSize = p.Size
	}
	// The list is sorted, so in a heterogeneous or arbitrary step rank 0 may be on
	// any node. Not every such step says so, nor can every node tell.
	index := slices.Index(hosts, e.text("SLURMD_NODENAME"))
	unordered := e.first("SLURM_HET_SIZE", "SLURM_PACK_SIZE") != "" || e.text("SLURM_DISTRIBUTION") == "arbitrary" ||
		index >= 0 && index != e.optional("SLURM_NODEID") || p.Rank == 0 && e.optional("SLURM_NODEID") != 0
	if unordered && len(hosts) <= maxSearched {
		p.Hosts = hosts
		return
	}
	leaders := componentLeaders(e)
	for i, host := range hosts {
		if i == 0 || slices.Contains(leaders, host) {
			p.Hosts = append(p.Hosts, host)
		} else {
			p.OtherHosts = append(p.OtherHosts, host)
		}
	}
}

// noPartialStep finds a step with all its variables, or a batch script or salloc's
// shell, which are task 0 and have a reserved step id or none.
func noPartialStep(e *environment) bool {
	_, err := strconv.ParseUint(e.text("SLURM_STEP_ID"), 10, 31)
	return e.has("SLURM_STEP_NUM_TASKS") || err != nil && e.text("SLURM_PROCID") == "0"
}

// componentLeaders returns the first node of each component of a heterogeneous job.
func componentLeaders(e *environment) (hosts []string) {
	for i := 0; ; i++ {
		list := e.first(fmt.Sprint("SLURM_JOB_NODELIST_HET_GROUP_", i), fmt.Sprint("SLURM_JOB_NODELIST_PACK_GROUP_", i))
		if list == "" {
			return hosts
		}
		hosts = append(hosts, expandHosts(list, 1)...)
	}
}

// expandHosts returns up to limit names of a list such as "r[0-3]n[001-004,9],login".
// It ends at what it cannot read.
func expandHosts(list string, limit int) (hosts []string) {
	for list != "" && len(hosts) < limit {
		names := []string{""}
		for list != "" && list[0] != ',' {
			var endings []string
			endings, list = cutHostPart(list, limit)
			if endings == nil {
				return hosts
			}
			var longer []string
			for _, name := range names {
				for _, ending := range endings[:min(len(endings), limit-len(longer))] {
					longer = append(longer, name+ending)
				}
			}
			names = longer
		}
		if names[0] != "" {
			hosts = append(hosts, names...)
		}
		list = strings.TrimPrefix(list, ",")
	}
	return hosts[:min(len(hosts), limit)]
}

// cutHostPart reads plain text, or ranges in brackets, and returns up to limit texts that it stands for.
func cutHostPart(list string, limit int) (texts []string, rest string) {
	if list[0] != '[' {
		end := strings.IndexAny(list+",", "[,")
		return []string{list[:end]}, list[end:]
	}
	ranges, rest, closed := strings.Cut(list[1:], "]")
	for r := range strings.SplitSeq(ranges, ",") {
		from, to, isRange := strings.Cut(r, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(from, 10, 63)
		last, errLast := strconv.ParseUint(to, 10, 63)
		if !closed || errFirst != nil || errLast != nil || first > last {
			return nil, ""
		}
		for n := first; n <= last && len(texts) < limit; n++ {
			texts = append(texts, fmt.Sprintf("%0*d", len(from), n))
		}
	}
	return texts, rest
}
