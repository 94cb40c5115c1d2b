package launcher

import (
	"cmp"
	"strings"

	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// A level says which launchers are normally run inside which: the lower inside the higher.
type level int

const (
	levelOurs      level = iota
	levelNode            // starts one node's ranks
	levelMPI             // starts its daemons through the levels above
	levelInstance        // a scheduler that may be a job of another
	levelScheduler       // a cluster's own
	levelScript          // PyTorch's variables, which anybody sets, inside or outside
	levelPod             // a container's own variables, which nothing encloses
)

// A kind of launcher is present if all its markers are set.
type kind struct {
	name    string
	level   level
	markers []string
	// unless reports that the markers are another launcher's, or mean nothing.
	unless func(*environment) bool

	// The names of variables. LBCOMM_SIZE stands in for a size that is not set.
	rankName, sizeName, localSize string

	asksSize bool   // the launcher tells the size on request
	taskPID  string // the variable that names the process which it started
	proof    string // a variable that it sets, and that a wrapper which copies a rank does not
	describe func(*environment, *Place)
}

// Of launchers that describe the same job, the first is taken, as it tells most.
var kinds = []kind{
	{name: "lbcomm", level: levelOurs, markers: []string{jobenv.Rank},
		rankName: jobenv.Rank, sizeName: jobenv.Size, localSize: jobenv.LocalSize, describe: lbcommRun},
	{name: "torchrun", level: levelNode, markers: []string{"TORCHELASTIC_RUN_ID"}, proof: "TORCHELASTIC_RUN_ID",
		rankName: "RANK", sizeName: "WORLD_SIZE", localSize: "LOCAL_WORLD_SIZE", describe: torchrun},
	{name: "openmpi", level: levelMPI, markers: []string{"OMPI_COMM_WORLD_RANK"}, proof: "PMIX_NAMESPACE",
		rankName: "OMPI_COMM_WORLD_RANK", sizeName: "OMPI_COMM_WORLD_SIZE", localSize: "OMPI_COMM_WORLD_LOCAL_SIZE", describe: openMPI},
	{name: "pmix", level: levelMPI, markers: []string{"PMIX_RANK", "PRTE_LAUNCHED"}, unless: sameRank("PMIX_RANK", "OMPI_COMM_WORLD_RANK"),
		rankName: "PMIX_RANK", proof: "PRTE_LAUNCHED", describe: prrte},
	{name: "pmi", level: levelMPI, markers: []string{"PMI_FD", "MPI_LOCALNRANKS"}, proof: "PMI_FD", // Hydra
		rankName: "PMI_RANK", sizeName: "PMI_SIZE", localSize: "MPI_LOCALNRANKS", describe: pmiSocket},
	{name: "pmi", level: levelMPI, markers: []string{"PMI_PORT", "PMI_ID"},
		rankName: "PMI_ID", localSize: "MPI_LOCALNRANKS", asksSize: true, describe: pmiPort},
	{name: "pmi", level: levelInstance, markers: []string{"PMI_FD"}, proof: "PMI_FD",
		rankName: "PMI_RANK", sizeName: "PMI_SIZE", describe: pmiSocket},
	{name: "flux", level: levelInstance, markers: []string{"FLUX_TASK_RANK"},
		rankName: "FLUX_TASK_RANK", sizeName: "FLUX_JOB_SIZE", describe: flux},
	{name: "jsrun", level: levelScheduler, markers: []string{"JSM_NAMESPACE_RANK"},
		rankName: "JSM_NAMESPACE_RANK", sizeName: "JSM_NAMESPACE_SIZE", describe: scheduled},
	// A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no step.
	{name: "slurm", level: levelScheduler, markers: []string{"SLURM_STEP_NUM_TASKS"}, proof: "SLURM_TASK_PID",
		rankName: "SLURM_PROCID", sizeName: "SLURM_STEP_NUM_TASKS", taskPID: "SLURM_TASK_PID", describe: slurm},
	// A container may be given only some of a step's variables.
	{name: "slurm", level: levelScheduler, markers: []string{"SLURM_PROCID"}, unless: noPartialStep,
		rankName: "SLURM_PROCID", sizeName: "SLURM_NTASKS", describe: slurm},
	{name: "pmi", level: levelScheduler, markers: []string{"PMI_RANK"}, unless: anyOf("PMI_FD"),
		rankName: "PMI_RANK", sizeName: "PMI_SIZE", describe: scheduled},
	{name: "env", level: levelScript, markers: []string{"RANK"}, unless: strayRank,
		rankName: "RANK", sizeName: "WORLD_SIZE", localSize: "LOCAL_WORLD_SIZE", describe: plain},

	// These tell little more than the rank.
	{name: "pals", level: levelScheduler, markers: []string{"PALS_RANKID"}, unless: emulatedPALS,
		rankName: "PALS_RANKID", localSize: "PALS_LOCAL_SIZE", describe: pals},
	{name: "alps", level: levelScheduler, markers: []string{"ALPS_APP_PE"}, unless: emulatedALPS,
		rankName: "ALPS_APP_PE", describe: scheduled},
	{name: "pmix", level: levelScheduler, markers: []string{"PMIX_RANK"}, unless: knownPMIx,
		rankName: "PMIX_RANK", describe: scheduled},
	{name: "mvapich", level: levelMPI, markers: []string{"MV2_COMM_WORLD_RANK"}, unless: sameRank("MV2_COMM_WORLD_RANK", "PMI_ID"),
		rankName: "MV2_COMM_WORLD_RANK", sizeName: "MV2_COMM_WORLD_SIZE", describe: identifiedBy("MPIRUN_ID")},
	{name: "poe", level: levelMPI, markers: []string{"MP_CHILD"},
		rankName: "MP_CHILD", sizeName: "MP_PROCS", describe: identifiedBy("MP_PARTITION")},
	{name: "horovod", level: levelNode, markers: []string{"HOROVOD_RANK"},
		rankName: "HOROVOD_RANK", sizeName: "HOROVOD_SIZE", describe: identifiedBy("HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT")},

	{name: "kubernetes", level: levelPod, markers: []string{"PET_NODE_RANK"},
		rankName: "PET_NODE_RANK", sizeName: "PET_NNODES", describe: kubeflowTrainer},
	{name: "kubernetes", level: levelPod, markers: []string{"JOB_COMPLETION_INDEX"}, unless: anyOf("PET_NODE_RANK"),
		rankName: "JOB_COMPLETION_INDEX"},
	{name: "awsbatch", level: levelPod, markers: []string{"AWS_BATCH_JOB_NODE_INDEX"},
		rankName: "AWS_BATCH_JOB_NODE_INDEX", sizeName: "AWS_BATCH_JOB_NUM_NODES", describe: awsBatch},
}

func anyOf(names ...string) func(*environment) bool {
	return func(e *environment) bool { return e.first(names...) != "" }
}

// sameRank finds a launcher that sets one variable besides one of the others.
func sameRank(name string, others ...string) func(*environment) bool {
	return func(e *environment) bool { return e.text(name) == e.first(others...) }
}

// RANK is too common a word to mean a job by itself, and torchrun sets it too.
func strayRank(e *environment) bool {
	sized := e.has("WORLD_SIZE") || e.has(jobenv.Size) && !e.has(jobenv.Rank)
	return e.has("TORCHELASTIC_RUN_ID") || !sized && e.first("MASTER_ADDR", jobenv.Addr) == ""
}

// fromSlurm reports whether a variable repeats the rank in a step. In a step of
// one task that proves nothing: a launcher inside it has a rank 0 too.
func fromSlurm(e *environment, name string) bool {
	return e.text(name) == e.text("SLURM_PROCID") && e.has("SLURM_STEP_NUM_TASKS") && e.text("SLURM_STEP_NUM_TASKS") != "1"
}

// Slurm and Flux set the variables of PALS for Cray's MPI, and PALS may set PMI's.
func emulatedPALS(e *environment) bool {
	return fromSlurm(e, "PALS_RANKID") || e.text("PALS_APID") == e.text("SLURM_JOB_ID")+"."+e.text("SLURM_STEP_ID") ||
		sameRank("PALS_RANKID", "FLUX_TASK_RANK", "PMI_RANK")(e)
}

func emulatedALPS(e *environment) bool {
	return fromSlurm(e, "ALPS_APP_PE") || sameRank("ALPS_APP_PE", "PMI_RANK", "PALS_RANKID")(e)
}

// knownPMIx finds a PMIx server that belongs to a launcher with a row of its own.
func knownPMIx(e *environment) bool {
	return fromSlurm(e, "PMIX_RANK") || strings.HasPrefix(e.text("PMIX_NAMESPACE"), "slurm.") && e.has("SLURM_STEP_NUM_TASKS") ||
		e.has("PRTE_LAUNCHED") ||
		sameRank("PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID", "FLUX_TASK_RANK", "JSM_NAMESPACE_RANK", "PMI_RANK")(e)
}

// scheduled names a job after the batch job that it runs in, and its step if that is known.
func scheduled(e *environment, p *Place) {
	batch := cmp.Or(e.first("FLUX_JOB_ID", "SLURM_JOB_ID", "PBS_JOBID"), e.join("LSB_JOBID", "LSB_JOBINDEX"))
	p.JobID = strings.Trim(batch+"/"+e.first("PALS_APID", "ALPS_APP_ID", "PMIX_NAMESPACE", "PMI_JOBID"), "/")
}

// identifiedBy adds a launcher's own name for a job, which may run in no batch job or beside others in one.
func identifiedBy(names ...string) func(*environment, *Place) {
	return func(e *environment, p *Place) {
		scheduled(e, p)
		p.JobID = strings.Trim(p.JobID+"/"+e.join(names...), "/")
	}
}

// filledAllocation returns the id of a Slurm job in which a launcher of one node's
// ranks runs on every node. A job of other dimensions may span several allocations.
func filledAllocation(e *environment, p *Place) string {
	if nodes, _ := settings.Count(e.text("SLURM_JOB_NUM_NODES")); nodes*p.LocalSize != p.Size {
		return ""
	}
	return e.text("SLURM_JOB_ID")
}

func lbcommRun(e *environment, p *Place) {
	p.JobID, p.ListenFD = filledAllocation(e, p), e.optional(jobenv.ListenFD)
}

// MASTER_ADDR is rank 0's machine, but the agent's store may hold MASTER_PORT.
// That port is still what tells concurrent jobs apart.
func torchrun(e *environment, p *Place) {
	p.Name = e.join("TORCHELASTIC_RUN_ID", "MASTER_PORT")
	p.JobID = p.Name
	if e.text("TORCHELASTIC_RUN_ID") == "none" { // the default, which jobs on other machines have too
		p.JobID = filledAllocation(e, p)
	}
	if host := e.host("MASTER_ADDR"); host != "" {
		p.Hosts = []string{host}
	}
}

// Hydra, Flux and srun --mpi=pmi2 all speak PMI-1.
func pmiSocket(e *environment, p *Place) {
	scheduled(e, p)
	p.PMIFD = e.number("PMI_FD")
	if p.LocalSize == 0 && e.first("FLUX_JOB_NNODES", "SLURM_STEP_NUM_NODES") == "1" {
		p.LocalSize = p.Size
	}
}

func pmiPort(e *environment, p *Place) {
	scheduled(e, p)
	p.PMIPort = e.text("PMI_PORT")
}

func flux(e *environment, p *Place) {
	p.JobID, p.Name = e.text("FLUX_JOB_ID"), e.join("FLUX_URI", "FLUX_JOB_ID") // the URI is a node's own
	if e.optional("FLUX_JOB_NNODES") == 1 {
		p.LocalSize = p.Size
	}
}

func pals(e *environment, p *Place) {
	scheduled(e, p)
	p.Name = e.text("PALS_APID")
}

func plain(e *environment, p *Place) { p.Addr = e.addr("MASTER_ADDR", "MASTER_PORT") }

func kubeflowTrainer(e *environment, p *Place) { p.Addr = e.addr("PET_MASTER_ADDR", "PET_MASTER_PORT") }

func awsBatch(e *environment, p *Place) {
	p.JobID, _, _ = strings.Cut(e.text("AWS_BATCH_JOB_ID"), "#") // the node's index follows
}
