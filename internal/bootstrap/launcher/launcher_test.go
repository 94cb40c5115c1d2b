package launcher

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/settings"
)

// family returns the environment and the /proc of a process. Its description has the
// assignments that each generation adds, from process 1 down, with "|" between them.
func family(description string) (getenv func(string) string, proc fstest.MapFS) {
	env, proc := map[string]string{}, fstest.MapFS{}
	var environ string
	for parent, assignments := range strings.Split(description, "|") {
		for assignment := range strings.FieldsSeq(assignments) {
			key, value, _ := strings.Cut(assignment, "=")
			env[key] = value
			environ += assignment + "\x00"
		}
		status := &fstest.MapFile{Data: fmt.Appendf(nil, "Name:\tx\nPid:\t%d\nPPid:\t%d\n", parent+1, parent)}
		proc["self/status"], proc[fmt.Sprint(parent+1, "/status")] = status, status
		proc[fmt.Sprint(parent+1, "/environ")] = &fstest.MapFile{Data: []byte(environ)}
	}
	return func(key string) string { return env[key] }, proc
}

func find(name, description string) (Place, error) {
	getenv, proc := family(description)
	return detect(name, getenv, proc)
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

const (
	srunOne   = srun + `SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NUM_NODES=1 `
	script    = ` RANK=2 WORLD_SIZE=3 MASTER_ADDR=n1 `
	launchOne = ` LBCOMM_RANK=0 LBCOMM_SIZE=1 LBCOMM_STATUS_FD=3:9 LBCOMM_ADDR=127.0.0.1:5 `
	prterun   = ` PRTE_LAUNCHED=1 PMIX_RANK=0 PMIX_NAMESPACE=prterun-a-7@1 `
)

func TestPlaces(t *testing.T) {
	alone := Place{Launcher: "none", Size: 1}
	step := func(rank int, hosts ...string) Place {
		return Place{Launcher: "slurm", Rank: rank, Size: 8, JobID: "c/41/2", Name: "c/41/2", Hosts: hosts,
			HostsExist: true, Remedy: "start the step with srun --mpi=pmi2"}
	}
	usual := step(5, "n009")
	usual.OtherHosts = []string{"n010"}
	const orte, prrte = "17/16.0;tcp://192.0.2.1,172.17.0.1:5;tcp6://[2001:db8::1]:6", "prterun-gpu-01-1068@1"
	for name, c := range map[string]struct {
		launcher, env string
		want          Place
	}{
		"nothing":        {"", "", alone},
		"stray RANK":     {"auto", "RANK=3", alone},
		"batch script":   {"", batchScript, alone},
		"told to ignore": {"none", srun, alone},
		"srun":           {"", srun, usual},
		"override":       {"slurm", srun + torch, usual},

		"srun, rank 0 not on the first node": {"", srun + "SLURM_PROCID=0", step(0, "n009", "n010")},
		"srun, the first node not listed so": {"", srun + "SLURM_PROCID=0 SLURM_NODEID=0 SLURMD_NODENAME=n010", step(0, "n009", "n010")},
		"heterogeneous step":                 {"", srun + "SLURM_HET_SIZE=2", step(5, "n009", "n010")},
		"arbitrary distribution":             {"", srun + "SLURM_PROCID=0 SLURM_DISTRIBUTION=arbitrary", step(0, "n009", "n010")},
		"srun --mpi=pmi2": {"", srun + "SLURM_STEP_NUM_NODES=1 PMI_FD=4 PMI_RANK=5 PMI_SIZE=8 PMI_JOBID=41.2",
			Place{Launcher: "pmi", Rank: 5, Size: 8, LocalSize: 8, PMIFD: 4, JobID: "41/41.2"}},
		"lbcomm run in torchrun": {"", torch + "LBCOMM_RANK=0 LBCOMM_SIZE=2 LBCOMM_LOCAL_SIZE=2 LBCOMM_LISTEN_FD=3",
			Place{Launcher: "lbcomm", Size: 2, LocalSize: 2, ListenFD: 3}},
		"lbcomm run on each node of an allocation": {"", srun + "SLURM_JOB_NUM_NODES=2 LBCOMM_RANK=0 LBCOMM_SIZE=4 LBCOMM_LOCAL_SIZE=2",
			Place{Launcher: "lbcomm", Size: 4, LocalSize: 2, JobID: "41"}},
		"lbcomm run across allocations": {"", srun + "SLURM_JOB_NUM_NODES=1 LBCOMM_RANK=0 LBCOMM_SIZE=4 LBCOMM_LOCAL_SIZE=2",
			Place{Launcher: "lbcomm", Size: 4, LocalSize: 2}},
		"torchrun in srun": {"", srun + "SLURM_JOB_NUM_NODES=2" + torch,
			Place{Launcher: "torchrun", Rank: 3, Size: 4, LocalSize: 2, JobID: "41", Name: "none/29500", Hosts: []string{"n1"}}},
		"Open MPI 4 in srun": {"", srun + openMPI4, Place{Launcher: "openmpi", Rank: 3, Size: 4, LocalSize: 2, Token: "c3-db",
			JobID: orte, Name: orte, Hosts: []string{"192.0.2.1", "172.17.0.1", "2001:db8::1"}}},
		"Open MPI 5": {"", openMPI5,
			Place{Launcher: "openmpi", Rank: 3, Size: 4, LocalSize: 2, JobID: prrte, Name: prrte, Hosts: []string{"gpu-01"}, HostsExist: true}},
		"Open MPI 5 from a login node": {"", openMPI5 + "OMPI_COMM_WORLD_RANK=0",
			Place{Launcher: "openmpi", Size: 4, LocalSize: 2, JobID: prrte, Name: prrte}},
		"Hydra in a one-node step": {"", srun + "SLURM_STEP_NUM_NODES=1" + hydra,
			Place{Launcher: "pmi", Rank: 3, Size: 4, LocalSize: 2, PMIFD: 9, JobID: "41"}},
		"mpiexec -pmi-port": {"", "PMI_PORT=a:5 PMI_ID=1 MPI_LOCALNRANKS=2", Place{Launcher: "pmi", Rank: 1, LocalSize: 2, PMIPort: "a:5"}},
		"mpiexec in lbcomm run": {"", launchOne + "|" + hydra,
			Place{Launcher: "pmi", Rank: 3, Size: 4, LocalSize: 2, PMIFD: 9, OuterAddr: "127.0.0.1:5"}},
		"and with its own address": {"", launchOne + "| LBCOMM_ADDR=a:6 |" + hydra, Place{Launcher: "pmi", Rank: 3, Size: 4, LocalSize: 2, PMIFD: 9}},
		"Flux": {"", "FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=1 PMI_FD=12 PMI_RANK=1 PMI_SIZE=2 PALS_RANKID=1",
			Place{Launcher: "pmi", Rank: 1, Size: 2, LocalSize: 2, PMIFD: 12}},
		"Flux without PMI": {"", "FLUX_TASK_RANK=1 FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=2 FLUX_URI=u FLUX_JOB_ID=f2",
			Place{Launcher: "flux", Rank: 1, Size: 2, JobID: "f2", Name: "u/f2"}},
		"PALS with PMI's variables": {"", "PMI_RANK=1 PMI_SIZE=2 PALS_RANKID=1 PALS_APID=x PBS_JOBID=9[1]",
			Place{Launcher: "pmi", Rank: 1, Size: 2, JobID: "9[1]/x"}},
		"PALS with a size": {"", "PALS_RANKID=1 PMIX_RANK=1 PALS_LOCAL_SIZE=2 PALS_APID=x LBCOMM_SIZE=2",
			Place{Launcher: "pals", Rank: 1, Size: 2, LocalSize: 2, JobID: "x", Name: "x"}},
		"jsrun": {"", "JSM_NAMESPACE_RANK=1 JSM_NAMESPACE_SIZE=2 PMIX_RANK=1 LSB_JOBID=7 LSB_JOBINDEX=3",
			Place{Launcher: "jsrun", Rank: 1, Size: 2, JobID: "7/3"}},
		"MVAPICH": {"", "MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2 MPIRUN_ID=7", Place{Launcher: "mvapich", Rank: 1, Size: 2, JobID: "7"}},
		"POE":     {"", "MP_CHILD=1 MP_PROCS=2 MP_PARTITION=7 LSB_JOBID=3", Place{Launcher: "poe", Rank: 1, Size: 2, JobID: "3/7"}},
		"Horovod": {"", "HOROVOD_RANK=1 HOROVOD_SIZE=2 HOROVOD_GLOO_RENDEZVOUS_ADDR=192.0.2.1 HOROVOD_GLOO_RENDEZVOUS_PORT=7",
			Place{Launcher: "horovod", Rank: 1, Size: 2, JobID: "192.0.2.1/7"}},
		"ALPS": {"", "ALPS_APP_PE=1 ALPS_APP_ID=7 LBCOMM_SIZE=2", Place{Launcher: "alps", Rank: 1, Size: 2, JobID: "7"}},
		"AWS Batch": {"", "AWS_BATCH_JOB_NODE_INDEX=1 AWS_BATCH_JOB_NUM_NODES=2 AWS_BATCH_JOB_ID=j#1",
			Place{Launcher: "awsbatch", Rank: 1, Size: 2, JobID: "j"}},
		"PyTorchJob": {"", "RANK=1 WORLD_SIZE=2 MASTER_ADDR=job-master-0 MASTER_PORT=23456",
			Place{Launcher: "env", Rank: 1, Size: 2, Addr: settings.Addr{Host: "job-master-0", Port: 23456}}},
		"TrainJob": {"", "JOB_COMPLETION_INDEX=1 PET_NODE_RANK=1 PET_NNODES=2 PET_MASTER_ADDR=[2001:db8::1]",
			Place{Launcher: "kubernetes", Rank: 1, Size: 2, Addr: settings.Addr{Host: "2001:db8::1", Port: 29500}}},
		"indexed Job":   {"", "JOB_COMPLETION_INDEX=1 LBCOMM_SIZE=2", Place{Launcher: "kubernetes", Rank: 1, Size: 2}},
		"leading zeros": {"", "LBCOMM_RANK=09 LBCOMM_SIZE=010", Place{Launcher: "lbcomm", Rank: 9, Size: 10}},
	} {
		got, err := find(c.launcher, c.env)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, got, name)
	}
}

func TestLargeHeterogeneousStepLooksAtItsComponentsFirst(t *testing.T) {
	place, err := find("", srun+`SLURM_HET_SIZE=2 SLURM_STEP_NODELIST=n[1-99]
		SLURM_JOB_NODELIST_HET_GROUP_0=n[50-99] SLURM_JOB_NODELIST_HET_GROUP_1=n[1-49]`)
	require.NoError(t, err)
	assert.Equal(t, []string{"n1", "n50"}, place.Hosts)
	assert.Len(t, place.OtherHosts, 97)
}

func TestNesting(t *testing.T) {
	const (
		task      = " SLURM_TASK_PID=2 " // the second generation
		mpirunOne = " OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0 PRTE_LAUNCHED=1 "
		pmi2One   = " PMI_FD=4 PMI_RANK=0 PMI_SIZE=1 "
	)
	for name, c := range map[string]struct{ env, want string }{
		"script in srun -n1":                      {srunOne + script, "env 2/3"},
		"script in srun -n1 --mpi=pmi2":           {srunOne + pmi2One + script + "RANK=0", "env 0/3"},
		"script in mpirun -n 1":                   {mpirunOne + script, "env 2/3"},
		"script in lbcomm run -n 1":               {launchOne + "|" + script, "env 2/3"},
		"script in a larger step":                 {srun + "|" + script, "env 2/3"},
		"mpiexec in mpirun -n 1":                  {mpirunOne + hydra, "pmi 3/4"},
		"mpirun -n 1 in a step":                   {srun + mpirunOne, "openmpi 0/1"},
		"mpirun -n 1 in a pod":                    {script + "|" + mpirunOne, "openmpi 0/1"},
		"lbcomm run -n 1 in a step":               {srun + "|" + launchOne, "lbcomm 0/1"},
		"srun in mpirun -n 1":                     {"|" + mpirunOne + srun + task, "slurm 5/8"},
		"srun in lbcomm run -n 1":                 {"|" + launchOne + srun + task, "slurm 5/8"},
		"srun in a step with PMI":                 {"|" + pmi2One + srun + task + "| |", "slurm 5/8"},
		"mpirun -n 1 for a rank numbered by hand": {"LBCOMM_RANK=1 LBCOMM_SIZE=2 |" + mpirunOne, "lbcomm 1/2"},
		"srun -n1 for a rank of torchrun":         {torch + "|" + srunOne + task, "torchrun 3/4"},
		"salloc's shell":                          {batchScript + "SLURM_STEP_ID=4294967290", "none 0/1"},
		"some of a step's variables":              {batchScript + "SLURM_STEP_ID=0", "slurm 0/8"},
		"task that numbers itself":                {"|" + srun + task + "LBCOMM_RANK=9 LBCOMM_SIZE=16", "lbcomm 9/16"},
		"task that copies its rank":               {srun + "| RANK=5 WORLD_SIZE=8", "slurm 5/8"},
		"batch script's RANK":                     {"|" + srun + task + "RANK=0 WORLD_SIZE=8", "slurm 5/8"},
		"an image's defaults":                     {srun + "| RANK=0 WORLD_SIZE=1", "slurm 5/8"},
		"torchrun in an indexed Job":              {"JOB_COMPLETION_INDEX=1" + torch, "torchrun 3/4"},
		"unreadable variables outside":            {"RANK=x WORLD_SIZE=y" + launchOne, "lbcomm 0/1"},
		"srun --mpi=pmix":                         {srun + "PMIX_RANK=5", "slurm 5/8"},
		"srun -n1 --mpi=pmix":                     {srunOne + "PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.41.2", "slurm 0/1"},
		"srun -n1 --mpi=cray_shasta":              {srunOne + "PALS_RANKID=0 PALS_APID=41.2", "slurm 0/1"},
		"prterun in srun -n1":                     {srunOne + prterun + "LBCOMM_SIZE=3", "pmix 0/3"},
		"wrapper that adds the size to PALS":      {"PALS_RANKID=2 |" + script, "env 2/3"},
		"mpiexec in torchrun, equal numbers":      {torch + "|" + hydra, "pmi 3/4"},
		"mpiexec in torchrun, equal sizes":        {torch + "RANK=1 |" + hydra, "pmi 3/4"},
		"mpirun in torchrun, equal numbers":       {torch + "|" + openMPI5, "openmpi 3/4"},
		"torchrun in lbcomm run, equal sizes":     {launchOne + "LBCOMM_SIZE=4 |" + torch, "torchrun 3/4"},
		"rank that copies itself for Open MPI":    {torch + "| OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4", "torchrun 3/4"},
		"mpiexec -pmi-port in a pod":              {script + "| PMI_PORT=a:5 PMI_ID=2", "pmi 2/0"},
		"mpiexec -pmi-port in srun with PMI":      {srunOne + pmi2One + "| PMI_PORT=a:5 PMI_ID=0 MPI_LOCALNRANKS=2", "pmi 0/0"},
	} {
		got, err := find("", c.env)
		if assert.NoError(t, err, name) {
			assert.Equal(t, c.want, fmt.Sprintf("%s %d/%d", got.Launcher, got.Rank, got.Size), name)
		}
	}
}

func TestErrorsNameTheVariable(t *testing.T) {
	const unsized = "makes this process a rank, but LBCOMM_SIZE is not set"
	for env, want := range map[string]string{
		"JOB_COMPLETION_INDEX=1":                           "LBCOMM_SIZE is not set",
		"LBCOMM_SIZE=4":                                    "LBCOMM_RANK is not set",
		"RANK=one WORLD_SIZE=2":                            `RANK is "one": want a whole number`,
		"RANK=-1 WORLD_SIZE=2":                             `RANK is "-1"`,
		"RANK=2 WORLD_SIZE=2":                              "RANK=2 is not below WORLD_SIZE=2",
		"RANK=0 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=ab": `MASTER_PORT is "ab"`,

		"PALS_RANKID=2":                     "PALS_RANKID=2 " + unsized,
		"PALS_RANKID=0 RANK=0 WORLD_SIZE=1": "PALS_RANKID=0 " + unsized,
		"ALPS_APP_PE=0" + batchScript:       "ALPS_APP_PE=0 " + unsized,
		"PMIX_RANK=0":                       "PMIX_RANK=0 " + unsized,
		srunOne + prterun:                   "PMIX_RANK=0 " + unsized,
		srunOne + "PALS_RANKID=0":           "PALS_RANKID=0 " + unsized,
		launchOne + "|" + prterun:           "launcher pmix",
		"SLURM_PROCID=2":                    "SLURM_NTASKS is not set",
		"PMI_RANK=0":                        "PMI_SIZE is not set",
		"RANK=0 MASTER_ADDR=a":              "WORLD_SIZE is not set",

		srun + script:                          "slurm (SLURM_PROCID=5, SLURM_STEP_NUM_TASKS=8) and env (RANK=2, WORLD_SIZE=3) disagree",
		srun + "| RANK=0 WORLD_SIZE=8":         "set LBCOMM_LAUNCHER to slurm or env",
		openMPI5 + hydra + "PMI_SIZE=6":        "set LBCOMM_LAUNCHER to openmpi or pmi",
		srun + openMPI5 + hydra + "PMI_SIZE=6": "set LBCOMM_LAUNCHER to openmpi or pmi",
	} {
		_, err := find("", env)
		assert.ErrorContains(t, err, want, env)
	}
	_, err := find("torchrun", srun)
	assert.EqualError(t, err, "LBCOMM_LAUNCHER is torchrun, but TORCHELASTIC_RUN_ID is not set")
}

func TestOpenMPIJobsWithOneNamespaceDiffer(t *testing.T) {
	const local = openMPI5 + "OMPI_COMM_WORLD_LOCAL_SIZE=4 PMIX_SERVER_URI4=prterun-gpu-01-1068@0.0;tcp4://127.0.0.1:"
	first, errFirst := find("", local+"5")
	second, errSecond := find("", local+"6")
	require.NoError(t, errFirst)
	require.NoError(t, errSecond)
	assert.NotEqual(t, first.Name, second.Name)

	for env, daemon := range map[string]fstest.MapFS{
		openMPI5: {"1/cmdline": {Data: []byte("prted\x00--prtemca\x00prte_hnp_uri\x00prterun-gpu-01-1068@0.0;tcp://192.0.2.1,192.0.2.2:4660:24,24\x00")}},
		local + "5 OMPI_COMM_WORLD_LOCAL_SIZE=2": {
			"1/comm": {Data: []byte("prterun\n")},
			"1/fd/3": {Data: []byte("socket:[7]"), Mode: fs.ModeSymlink},
			"1/fd/4": {Data: []byte("socket:[8]"), Mode: fs.ModeSymlink},
			"1/net/tcp": {Data: []byte("0: 0100007F:0005 00000000:0000 0A 0 0 0 0 0 7\n" +
				"1: 00000000:1234 00000000:0000 0A 0 0 0 0 0 8\n2: 00000000:0016 00000000:0000 0A 0 0 0 0 0 9\n")},
		},
	} {
		getenv, proc := family("|" + env + "|")
		maps.Copy(proc, daemon)
		place, err := detect("", getenv, proc)
		require.NoError(t, err)
		assert.EqualValues(t, 0x1234, place.Instance)
	}
}

func TestExpandHosts(t *testing.T) {
	for list, want := range map[string]string{
		"": "", "a": "a", "a,n[001-002,9]": "a n001 n002 n9", "n[7,9],a": "n7 n9 a", "n[9-10]": "n9 n10",
		"r[0-1]_b[04-05],x": "r0_b04 r0_b05 r1_b04 r1_b05 x", "n[1-999999999999]": "n1 n2 n3 n4 n5", "a,n[1-": "a",
	} {
		assert.Equal(t, want, strings.Join(expandHosts(list, 5), " "), list)
	}
}

func FuzzExpandHosts(f *testing.F) {
	f.Add("r[0-3]n[001-004,9],login")
	f.Fuzz(func(t *testing.T, list string) {
		few, more := expandHosts(list, 3), expandHosts(list, 9)
		assert.LessOrEqual(t, len(more), 9)
		assert.True(t, slices.Equal(few, more[:min(3, len(more))]), "%q and %q", few, more)
		assert.NotContains(t, more, "")
	})
}
