package launcher

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/settings"
)

func detect(name, assignments string) (Place, error) {
	env := map[string]string{}
	for assignment := range strings.FieldsSeq(assignments) {
		key, value, _ := strings.Cut(assignment, "=")
		env[key] = value
	}
	return Detect(name, func(key string) string { return env[key] })
}

// Environments of two-node jobs. Later assignments override earlier ones.
const (
	batchScript = ` SLURM_JOB_ID=41 SLURM_PROCID=0 SLURM_NTASKS=8 `
	srun        = batchScript + `SLURM_CLUSTER_NAME=c SLURM_STEP_ID=2 SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_STEP_NUM_NODES=2
		SLURM_NODEID=1 SLURM_STEP_NODELIST=n[009-010] `
	openMPI4 = ` OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_MCA_ess_base_jobid=17
		OMPI_MCA_orte_hnp_uri=16.0;tcp://192.0.2.1,172.17.0.1:5;tcp6://[2001:db8::1]:6 OMPI_MCA_orte_local_daemon_uri=16.1;tcp://192.0.2.2:7
		OMPI_MCA_orte_precondition_transports=c3-db `
	openMPI5 = ` OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=prterun-gpu-01-1068@1
		PMIX_SERVER_URI4=prterun-gpu-01-1068@0.1;tcp4://127.0.0.1:42909 `
	hydra = ` PMI_FD=9 PMI_RANK=3 PMI_SIZE=4 MPI_LOCALNRANKS=2 `
	torch = ` TORCHELASTIC_RUN_ID=none RANK=3 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_ADDR=n1 MASTER_PORT=29500 `
)

func TestDetect(t *testing.T) {
	alone := Place{Launcher: "none", Size: 1}
	fromSrun := Place{Launcher: "slurm", Rank: 5, Size: 8, Job: "c/41/2", Hosts: []string{"n009"}}
	for name, c := range map[string]struct {
		launcher, env string
		want          Place
	}{
		"nothing":        {"", "", alone},
		"stray RANK":     {"auto", "RANK=3", alone},
		"batch script":   {"", batchScript, alone},
		"told to ignore": {"none", srun, alone},
		"srun":           {"", srun, fromSrun},
		"override":       {"slurm", srun + torch, fromSrun},
		"srun, rank 0 not on the first node": {"", srun + "SLURM_PROCID=0",
			Place{Launcher: "slurm", Size: 8, Job: "c/41/2"}},
		"srun --mpi=pmi2": {"", srun + "SLURM_STEP_NUM_NODES=1 PMI_FD=4 PMI_RANK=5 PMI_SIZE=8",
			Place{Launcher: "pmi", Rank: 5, Size: 8, OneMachine: true, PMIFD: 4}},
		"lbcomm run in torchrun": {"", torch + "LBCOMM_RANK=0 LBCOMM_SIZE=2 LBCOMM_LOCAL_SIZE=2 LBCOMM_LISTEN_FD=3",
			Place{Launcher: "lbcomm", Size: 2, OneMachine: true, ListenFD: 3}},
		"torchrun in srun": {"", srun + torch,
			Place{Launcher: "torchrun", Rank: 3, Size: 4, Job: "none/29500", Hosts: []string{"n1"}}},
		"Open MPI 4 in srun": {"", srun + openMPI4, Place{Launcher: "openmpi", Rank: 3, Size: 4, Token: "c3-db",
			Job: "17/16.0;tcp://192.0.2.1,172.17.0.1:5;tcp6://[2001:db8::1]:6", Hosts: []string{"192.0.2.1", "172.17.0.1", "2001:db8::1"}}},
		"Open MPI 5": {"", openMPI5,
			Place{Launcher: "openmpi", Rank: 3, Size: 4, Job: "prterun-gpu-01-1068@1", Hosts: []string{"gpu-01"}}},
		"Open MPI 5 from a login node": {"", openMPI5 + "OMPI_COMM_WORLD_RANK=0",
			Place{Launcher: "openmpi", Size: 4, Job: "prterun-gpu-01-1068@1"}},
		"Hydra in a one-node step": {"", srun + "SLURM_STEP_NUM_NODES=1" + hydra,
			Place{Launcher: "pmi", Rank: 3, Size: 4, PMIFD: 9}},
		"Flux": {"", "FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=1 PMI_FD=12 PMI_RANK=1 PMI_SIZE=2",
			Place{Launcher: "pmi", Rank: 1, Size: 2, OneMachine: true, PMIFD: 12}},
		"Flux without PMI": {"", "FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=2 FLUX_URI=u FLUX_JOB_ID=f2",
			Place{Launcher: "flux", Rank: 1, Size: 2, Job: "u/f2"}},
		"PMI without a socket": {"", "PMI_RANK=1 PMI_SIZE=2", Place{Launcher: "pmi", Rank: 1, Size: 2}},
		"jsrun":                {"", "JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=2", Place{Launcher: "jsrun", Rank: 1, Size: 2}},
		"PyTorchJob": {"", "RANK=1 WORLD_SIZE=2 MASTER_ADDR=job-master-0 MASTER_PORT=23456",
			Place{Launcher: "env", Rank: 1, Size: 2, Addr: settings.Addr{Host: "job-master-0", Port: 23456}}},
		"TrainJob": {"", "JOB_COMPLETION_INDEX=1 PET_NODE_RANK=1 PET_NNODES=2 PET_MASTER_ADDR=[2001:db8::1]",
			Place{Launcher: "kubernetes", Rank: 1, Size: 2, Addr: settings.Addr{Host: "2001:db8::1", Port: 29500}}},
		"indexed Job": {"", "JOB_COMPLETION_INDEX=1 LBCOMM_SIZE=2", Place{Launcher: "kubernetes", Rank: 1, Size: 2}},
	} {
		got, err := detect(c.launcher, c.env)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, got, name)
	}
}

func TestErrorsNameTheVariable(t *testing.T) {
	for env, want := range map[string]string{
		"JOB_COMPLETION_INDEX=1":                           "LBCOMM_SIZE is not set",
		"LBCOMM_SIZE=4":                                    "LBCOMM_RANK is not set",
		"RANK=one WORLD_SIZE=2":                            `RANK is "one": want a whole number`,
		"RANK=-1 WORLD_SIZE=2":                             `RANK is "-1"`,
		"RANK=2 WORLD_SIZE=2":                              "RANK=2 is not below WORLD_SIZE=2",
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=ab": `MASTER_PORT is "ab"`,
	} {
		_, err := detect("", env)
		assert.ErrorContains(t, err, want)
	}
	_, err := detect("torchrun", srun)
	assert.EqualError(t, err, "LBCOMM_LAUNCHER is torchrun, but TORCHELASTIC_RUN_ID is not set")
}

func TestFirstHost(t *testing.T) {
	for list, want := range map[string]string{
		"a": "a", "a,n[001-004,9]": "a", "n[001-004,9],a": "n001", "n[7,9]": "n7", "rack[0-3]_blade[04-07],x": "rack0_blade04",
	} {
		assert.Equal(t, want, firstHost(list))
	}
}
