//go:build linux

package main

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
)

// The libraries.
const (
	ours    = "lbcomm"
	openMPI = "openmpi"
	mpich   = "mpich"
	gloo    = "gloo"
)

var peerNames = []string{openMPI, mpich, gloo}

// library is a built driver and the way to start it.
type library struct {
	name, version    string
	launcher, driver string
}

// contender is a library at one of its settings.
type contender struct {
	library, setting string
	command, env     []string
}

// contenders returns the library's settings for s. crowded says that ranks outnumber
// cores; the MPIs then run both bound and unbound.
func (l library) contenders(s suite, sizes string, crowded bool) []contender {
	ranks := strconv.Itoa(s.ranks)
	switch l.name {
	case openMPI, mpich:
		all := l.mpiContenders(s, sizes, crowded, true)
		if crowded {
			all = append(all, l.mpiContenders(s, sizes, crowded, false)...)
		}
		return all
	case gloo:
		// Gloo has only TCP, which it may also bring to a shared-memory suite.
		var all []contender
		for _, algorithm := range []string{"ring", "bcube", "chunked", "hd"} {
			if s.op == "allreduce" {
				all = append(all, contender{l.name, algorithm, []string{l.driver, ranks, algorithm, sizes}, nil})
			}
		}
		return all
	}
	command := []string{l.launcher, "bench", s.op, "-n", ranks, "--method", "peers", "--transport", s.transport, "--sizes", sizes}
	if s.alloc {
		command = append(command, "--alloc")
	}
	if s.cost != "" {
		command = []string{l.launcher, "run", "-n", ranks, l.driver, s.cost, s.transport}
	}
	return []contender{{l.name, "default", command, nil}}
}

// mpiContenders returns an MPI as it comes, and tuned for large messages.
func (l library) mpiContenders(s suite, sizes string, crowded, bound bool) []contender {
	flags, env := mpichSettings(s.transport, crowded, bound)
	var large []string
	if l.name == openMPI {
		flags, env = openMPIFlags(s.transport, crowded, bound), nil
		if s.op == "allreduce" { // a segmented ring
			large = strings.Fields("--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm 5 " +
				"--mca coll_tuned_allreduce_algorithm_segmentsize 262144")
		}
	}
	suffix := ""
	if !bound {
		suffix = "-unbound"
	}
	launch, driver := []string{l.launcher, "-n", strconv.Itoa(s.ranks)}, []string{l.driver, s.op, sizes}
	return []contender{
		{l.name, "default" + suffix, slices.Concat(launch, flags, driver), env},
		{l.name, "large" + suffix, slices.Concat(launch, flags, large, driver), append(slices.Clip(env), harness.KeepHeap)},
	}
}

func openMPIFlags(transport string, crowded, bound bool) []string {
	flags := "--mca pml ob1 --mca btl self,sm"
	if transport == tcp {
		flags = "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo"
	}
	if crowded {
		flags += " --oversubscribe --mca mpi_yield_when_idle 1"
	}
	if bound {
		flags += " --bind-to core:overload-allowed"
	} else {
		flags += " --bind-to none"
	}
	if os.Geteuid() == 0 {
		flags += " --allow-run-as-root"
	}
	return strings.Fields(flags)
}

func mpichSettings(transport string, crowded, bound bool) (flags, env []string) {
	flags = []string{"-launcher", "fork", "-iface", "lo"}
	if transport == tcp {
		env = []string{"MPIR_CVAR_NOLOCAL=1", "MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=tcp"}
	}
	if crowded {
		env = append(env, "MPIR_CVAR_CH4_PROGRESS_THROTTLE=1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=0")
	}
	if bound {
		flags = append(flags, "-bind-to", "core")
	}
	return flags, env
}
