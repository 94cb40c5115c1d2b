//go:build linux

package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/internal/bytesize"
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

// contenders returns those of s, lbcomm first, or the reason why s cannot run here.
func (r rig) contenders(s suite, sizes bytesize.List) ([]contender, error) {
	switch {
	case s.cost != "":
		return r.costContenders(s)
	case s.op == "barrier": // the drivers want a size, and report 0
		sizes = bytesize.List{4}
	}
	var all []contender
	for _, l := range r.libraries {
		all = append(all, l.contenders(s, sizes.String(), s.ranks > r.cores)...)
	}
	return all, nil
}

func (r rig) costContenders(s suite) ([]contender, error) {
	lbcomm := r.libraries[0]
	launch := []string{lbcomm.launcher, "run", "-n", strconv.Itoa(s.ranks)}
	switch s.launch {
	case byMPI:
		i := slices.IndexFunc(r.libraries, func(l library) bool { return l.name == openMPI || l.name == mpich })
		if i < 0 {
			return nil, errors.New("it needs an MPI's launcher")
		}
		launch, _ = r.libraries[i].mpiexec(s, false, true)
	case onTwoHosts:
		if os.Geteuid() != 0 {
			return nil, errors.New("only root can make its network")
		}
		launch = []string{lbcomm.beside("twohosts"), "1gbit", lbcomm.launcher}
	}
	return []contender{{ours, "default", append(launch, lbcomm.driver, s.cost, s.transport), nil}}, nil
}

// beside returns the path of another file that was built with the driver.
func (l library) beside(name string) string { return filepath.Join(filepath.Dir(l.driver), name) }

// contenders returns the library's settings for s. If ranks outnumber cores, the MPIs run both bound and unbound.
func (l library) contenders(s suite, sizes string, oversubscribed bool) []contender {
	ranks := strconv.Itoa(s.ranks)
	switch l.name {
	case openMPI, mpich:
		all := l.mpiContenders(s, sizes, oversubscribed, true)
		if oversubscribed {
			all = append(all, l.mpiContenders(s, sizes, oversubscribed, false)...)
		}
		return all
	case gloo:
		// Gloo has only TCP, on which it is far behind the MPIs in shared memory.
		if s.op != "allreduce" || s.transport != tcp {
			return nil
		}
		var all []contender
		for _, algorithm := range []string{"ring", "bcube", "chunked", "hd"} {
			all = append(all, contender{l.name, algorithm, []string{l.driver, ranks, algorithm, sizes}, nil})
		}
		return all
	}
	command := []string{l.launcher, "bench", s.op, "-n", ranks, "--method", "peers", "--transport", s.transport, "--sizes", sizes}
	if s.alloc {
		command = append(command, "--alloc")
	}
	return []contender{{l.name, "default", command, nil}}
}

// mpiContenders returns an MPI as it comes, and with the fastest settings that we have found.
func (l library) mpiContenders(s suite, sizes string, oversubscribed, bound bool) []contender {
	launch, env := l.mpiexec(s, oversubscribed, bound)
	var tunedFlags []string
	tunedEnv := append(slices.Clip(env), harness.KeepHeap)
	if l.name == openMPI && (s.op == "allreduce" || s.op == "fresh") { // a segmented ring
		tunedFlags = strings.Fields("--mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_allreduce_algorithm 5 " +
			"--mca coll_tuned_allreduce_algorithm_segmentsize 262144")
	}
	if l.name == mpich { // its buffers of 32 KiB make ranks wait for each other often
		tunedEnv = append(tunedEnv, "MPIR_CVAR_REDUCE_INTRANODE_BUFFER_TOTAL_SIZE=1048576", "MPIR_CVAR_BCAST_INTRANODE_BUFFER_TOTAL_SIZE=1048576")
	}
	if l.name == mpich && !oversubscribed {
		tunedEnv = append(tunedEnv, "LD_PRELOAD="+l.beside(noYield))
	}
	suffix := ""
	if !bound {
		suffix = "-unbound"
	}
	driver := []string{l.driver, s.op, sizes}
	return []contender{
		{l.name, "default" + suffix, slices.Concat(launch, driver), env},
		{l.name, "tuned" + suffix, slices.Concat(launch, tunedFlags, driver), tunedEnv},
	}
}

// mpiexec returns the command and the environment that start the ranks of s.
func (l library) mpiexec(s suite, oversubscribed, bound bool) (command, env []string) {
	flags, env := mpichSettings(s.transport, oversubscribed, bound)
	if l.name == openMPI {
		flags, env = openMPIFlags(s.transport, oversubscribed, bound), nil
	}
	return append([]string{l.launcher, "-n", strconv.Itoa(s.ranks)}, flags...), env
}

func openMPIFlags(transport string, oversubscribed, bound bool) []string {
	flags := "--mca pml ob1 --mca btl self,sm"
	if transport == tcp {
		flags = "--mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo"
	}
	if oversubscribed {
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

func mpichSettings(transport string, oversubscribed, bound bool) (flags, env []string) {
	flags = []string{"-launcher", "fork", "-iface", "lo"}
	if transport == tcp {
		env = []string{"MPIR_CVAR_NOLOCAL=1", "MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=tcp"}
	}
	if oversubscribed {
		env = append(env, "MPIR_CVAR_CH4_PROGRESS_THROTTLE=1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=0")
	}
	if bound {
		flags = append(flags, "-bind-to", "core")
	}
	return flags, env
}
