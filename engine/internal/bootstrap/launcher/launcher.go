// Package launcher reads from the environment what a launcher tells a process
// about its job. It does no I/O.
package launcher

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// Place is what a launcher tells.
type Place struct {
	Launcher   string
	Rank, Size int
	OneMachine bool   // known to hold all the ranks
	Token      string // a secret that only the job's processes are given
	ListenFD   int    // if positive, an inherited listener on LBCOMM_ADDR

	// The ranks can meet in the first of these ways that is set.
	Addr  settings.Addr // an address that rank 0 is to bind
	PMIFD int           // a socket on which the launcher speaks PMI-1
	Job   string        // a name that no concurrent job has; unless OneMachine, needs Hosts
	Hosts []string      // names or addresses of rank 0's machine
}

// A kind of launcher is present if all its markers are set.
type kind struct {
	name       string
	markers    []string
	rank, size string
	describe   func(*environment, *Place)
}

// A launcher's children inherit the variables of those around it, so the kinds
// that run inside others come first.
var kinds = []kind{
	{"lbcomm", []string{jobenv.Rank}, jobenv.Rank, jobenv.Size, lbcommRun},
	{"torchrun", []string{"TORCHELASTIC_RUN_ID"}, "RANK", "WORLD_SIZE", torchrun},
	{"openmpi", []string{"OMPI_COMM_WORLD_RANK"}, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", openMPI},
	{"pmi", []string{"PMI_FD"}, "PMI_RANK", "PMI_SIZE", pmi},
	{"flux", []string{"FLUX_TASK_RANK"}, "FLUX_TASK_RANK", "FLUX_JOB_SIZE", flux},
	{"jsrun", []string{"JSM_NAMESPACE_RANK"}, "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", nil},
	// A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no step.
	{"slurm", []string{"SLURM_STEP_NUM_TASKS"}, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", slurm},
	{"pmi", []string{"PMI_RANK", "PMI_SIZE"}, "PMI_RANK", "PMI_SIZE", nil},
	{"env", []string{"RANK", "WORLD_SIZE"}, "RANK", "WORLD_SIZE", plain},
	{"kubernetes", []string{"PET_NODE_RANK"}, "PET_NODE_RANK", "PET_NNODES", kubeflowTrainer},
	{"kubernetes", []string{"JOB_COMPLETION_INDEX"}, "JOB_COMPLETION_INDEX", jobenv.Size, nil},
	// A size without a rank is a mistake, not a wish to run alone.
	{"lbcomm", []string{jobenv.Size}, jobenv.Rank, jobenv.Size, lbcommRun},
}

// Names lists what Detect accepts.
func Names() []string {
	names := []string{"auto"}
	for _, k := range kinds {
		if !slices.Contains(names, k.name) {
			names = append(names, k.name)
		}
	}
	return append(names, "none")
}

// Detect reads the variables of the launcher with one of Names; "auto" or ""
// takes the innermost. Without a launcher, the place is rank 0 of 1.
func Detect(name string, getenv func(string) string) (Place, error) {
	e := &environment{getenv: getenv}
	auto := name == "" || name == "auto"
	var lacking []string
	for _, k := range kinds {
		if !auto && k.name != name {
			continue
		}
		if i := slices.IndexFunc(k.markers, func(marker string) bool { return e.text(marker) == "" }); i >= 0 {
			lacking = append(lacking, k.markers[i])
			continue
		}
		p := Place{Launcher: k.name, Rank: e.number(k.rank), Size: e.number(k.size)}
		if e.err == nil && p.Rank >= p.Size {
			e.err = fmt.Errorf("%s=%d is not below %s=%d", k.rank, p.Rank, k.size, p.Size)
		}
		if k.describe != nil && p.Size > 1 {
			k.describe(e, &p)
		}
		if e.err != nil {
			return Place{}, fmt.Errorf("launcher %s: %w (LBCOMM_LAUNCHER=none runs this process alone)", k.name, e.err)
		}
		return p, nil
	}
	if auto || name == "none" {
		return Place{Launcher: "none", Size: 1}, nil
	}
	return Place{}, fmt.Errorf("LBCOMM_LAUNCHER is %s, but %s is not set", name, strings.Join(lacking, " or "))
}

// environment reads variables and keeps the first complaint.
type environment struct {
	getenv func(string) string
	err    error
}

func (e *environment) text(name string) string { return strings.TrimSpace(e.getenv(name)) }

func (e *environment) check(name string, err error) {
	switch {
	case err == nil || e.err != nil:
	case e.text(name) == "":
		e.err = fmt.Errorf("%s is not set", name)
	default:
		e.err = fmt.Errorf("%s is %q: %w", name, e.getenv(name), err)
	}
}

func (e *environment) number(name string) int {
	n, err := settings.Count(e.text(name))
	e.check(name, err)
	return n
}

// optional returns 0 for a variable that is not set.
func (e *environment) optional(name string) int {
	if e.text(name) == "" {
		return 0
	}
	return e.number(name)
}

// join makes a job's name of the values of some variables.
func (e *environment) join(names ...string) string {
	var values []string
	for _, name := range names {
		values = append(values, e.text(name))
	}
	return strings.Join(values, "/")
}

func (e *environment) host(name string) string { return strings.Trim(e.text(name), "[]") }

// addr returns the zero Addr if the host is not set.
func (e *environment) addr(hostName, portName string) settings.Addr {
	if e.host(hostName) == "" {
		return settings.Addr{}
	}
	const torchDefault = "29500"
	port, err := settings.Port(cmp.Or(e.text(portName), torchDefault))
	e.check(portName, err)
	return settings.Addr{Host: e.host(hostName), Port: port}
}

func lbcommRun(e *environment, p *Place) {
	p.OneMachine = e.optional(jobenv.LocalSize) == p.Size
	p.ListenFD = e.optional(jobenv.ListenFD)
}

// MASTER_ADDR is rank 0's machine, but the agent's store may hold MASTER_PORT.
// That port is still what tells concurrent jobs apart.
func torchrun(e *environment, p *Place) {
	p.OneMachine = e.optional("LOCAL_WORLD_SIZE") == p.Size
	p.Job = e.join("TORCHELASTIC_RUN_ID", "MASTER_PORT")
	if host := e.host("MASTER_ADDR"); host != "" {
		p.Hosts = []string{host}
	}
}

var (
	prrteNamespace = regexp.MustCompile(`^[^-]+-(.+)-\d+@\d+$`) // prterun-HOST-PID@1
	prrteWorker    = regexp.MustCompile(`@0\.[1-9]\d*;`)        // a daemon other than mpirun
	orteAddresses  = regexp.MustCompile(`;tcp6?://([^;]+):\d+`) // ID;tcp://IP,IP:PORT;tcp6://[IP]:PORT
)

// Open MPI tells where mpirun runs, which serves only if rank 0 runs there too.
func openMPI(e *environment, p *Place) {
	p.OneMachine = e.optional("OMPI_COMM_WORLD_LOCAL_SIZE") == p.Size
	p.Token = e.text("OMPI_MCA_orte_precondition_transports")
	var besideMpirun bool
	if uri := e.text("OMPI_MCA_orte_hnp_uri"); uri != "" { // version 4
		p.Job = e.join("OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri") // concurrent jobs may share an id
		besideMpirun = e.text("OMPI_MCA_orte_local_daemon_uri") == uri
		for _, match := range orteAddresses.FindAllStringSubmatch(uri, -1) {
			for ip := range strings.SplitSeq(match[1], ",") {
				p.Hosts = append(p.Hosts, strings.Trim(ip, "[]"))
			}
		}
	} else {
		p.Job = e.text("PMIX_NAMESPACE")
		besideMpirun = !prrteWorker.MatchString(e.text("PMIX_SERVER_URI4"))
		if match := prrteNamespace.FindStringSubmatch(p.Job); match != nil {
			p.Hosts = match[1:]
		}
	}
	if p.Rank == 0 && !besideMpirun {
		p.Hosts = nil
	}
}

// Hydra, Flux and srun --mpi=pmi2 all speak PMI-1.
func pmi(e *environment, p *Place) {
	p.PMIFD = e.number("PMI_FD")
	switch {
	case e.text("MPI_LOCALNRANKS") != "":
		p.OneMachine = e.number("MPI_LOCALNRANKS") == p.Size
	case e.text("FLUX_JOB_NNODES") != "":
		p.OneMachine = e.number("FLUX_JOB_NNODES") == 1
	default:
		p.OneMachine = e.optional("SLURM_STEP_NUM_NODES") == 1
	}
}

func flux(e *environment, p *Place) {
	p.OneMachine = e.optional("FLUX_JOB_NNODES") == 1
	p.Job = e.join("FLUX_URI", "FLUX_JOB_ID")
}

func slurm(e *environment, p *Place) {
	p.OneMachine = e.optional("SLURM_STEP_NUM_NODES") == 1
	p.Job = e.join("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID")
	first := firstHost(e.text("SLURM_STEP_NODELIST"))
	// An arbitrary distribution may put rank 0 on another node than the first.
	if first != "" && (p.Rank != 0 || e.optional("SLURM_NODEID") == 0) {
		p.Hosts = []string{first}
	}
}

var hostRange = regexp.MustCompile(`\[(\d+)[-,\d]*\]`)

// firstHost returns the first name of a list such as "r[0-3]n[001-004,9],login".
func firstHost(list string) string {
	first, _, _ := strings.Cut(hostRange.ReplaceAllString(list, "$1"), ",")
	return first
}

func plain(e *environment, p *Place) {
	p.OneMachine = e.optional("LOCAL_WORLD_SIZE") == p.Size
	p.Addr = e.addr("MASTER_ADDR", "MASTER_PORT")
}

func kubeflowTrainer(e *environment, p *Place) { p.Addr = e.addr("PET_MASTER_ADDR", "PET_MASTER_PORT") }
