package clustertest

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
)

// resolveOwnNames suits launchers that advertise what their host's name resolves to.
func (c *cluster) resolveOwnNames() {
	for _, host := range []string{"a", "b"} {
		c.write("hosts."+host, "127.0.0.1 localhost\n198.51.100.1 a\n198.51.100.2 b\n")
	}
}

func TestOpenMPI(t *testing.T) {
	t.Parallel()
	for _, path := range filepath.SplitList(tool(t, "LBCOMM_TEST_OPENMPI", "mpirun.openmpi")) {
		// Each version ignores the other's variables. The launcher's own traffic is kept off the decoy.
		mpirun := `mkdir -p /run/tmp; TMPDIR=/run/tmp PATH=` + filepath.Dir(path) + `:$PATH \
			OMPI_MCA_plm_rsh_agent=$HOME/login PRTE_MCA_plm_ssh_agent=$HOME/login PRTE_MCA_prte_if_include=eth0 \
			` + path + " --allow-run-as-root --oversubscribe --bind-to none -x LBCOMM_TIMEOUT "
		t.Run(path+"/two jobs on one host", func(t *testing.T) {
			c := newCluster(t, "a")
			first, second := c.on("a", mpirun+"-n 3 $RANK_PROGRAM check"), c.on("a", mpirun+"-n 2 $RANK_PROGRAM check")
			c.ran("a a a", first)
			c.ran("a a", second)
		})
		t.Run(path+"/two hosts", func(t *testing.T) {
			c := newCluster(t, "a", "b")
			c.ran("a a b b", c.on("a", mpirun+"--host a:2,b:2 -n 4 $RANK_PROGRAM check"))
		})
		t.Run(path+"/from a login node", func(t *testing.T) {
			c := newCluster(t, "a", "b", "front")
			assert.Contains(t, c.on("front", mpirun+"--host a,b -n 2 $RANK_PROGRAM check").fails(), "set LBCOMM_ADDR")
			c.ran("a b", c.on("front", mpirun+"--host a,b -n 2 -x LBCOMM_ADDR=a:7000 $RANK_PROGRAM check"))
		})
	}
}

func TestMPICH(t *testing.T) {
	mpiexec := tool(t, "LBCOMM_TEST_MPICH", "mpiexec.hydra") + " -launcher ssh -launcher-exec $HOME/login -iface eth0 "
	c := newCluster(t, "a", "b", "front")
	c.ran("a a a", c.on("a", mpiexec+"-n 3 $RANK_PROGRAM check"))
	c.ran("a a b b", c.on("front", mpiexec+"-hosts a:2,b:2 -n 4 $RANK_PROGRAM check"))
	assert.NoFileExists(t, filepath.Join(c.dir, ".config/lbcomm/token"), "the token travels by PMI")
}

func TestTorchrun(t *testing.T) {
	torchrun := tool(t, "LBCOMM_TEST_TORCHRUN", "") + " --no-python --nproc-per-node 2 "
	c := newCluster(t, "a", "b")
	c.ran("a a", c.on("a", torchrun+"--standalone $RANK_PROGRAM check"))

	static := torchrun + "--nnodes 2 --master-addr a --node-rank %d $RANK_PROGRAM check"
	c.ran("a a b b", c.on("a", fmt.Sprintf(static, 0)), c.on("b", fmt.Sprintf(static, 1)))

	elastic := torchrun + `--nnodes 2 --rdzv-backend c10d --rdzv-endpoint a:29400 --rdzv-id 7 $RANK_PROGRAM check`
	c.resolveOwnNames()
	c.ran("a a b b", c.on("a", elastic), c.on("b", elastic))
}

const slurmConf = `ClusterName=test
SlurmctldHost=a
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
ReturnToService=2
NodeName=a,b CPUs=8
PartitionName=all Nodes=ALL Default=YES
`

func TestSlurm(t *testing.T) {
	srun := tool(t, "LBCOMM_TEST_SLURM", "")
	c := newCluster(t, "a", "b")
	c.resolveOwnNames()
	c.write("slurm.conf", slurmConf)
	c.write("cgroup.conf", "CgroupPlugin=cgroup/v1\n") // never used, but slurmd insists on loading one
	const conf = "export SLURM_CONF=$HOME/slurm.conf; "
	c.must(`mkdir /run/state /run/spool-a /run/spool-b
		head -c 128 /dev/urandom >/run/munge.key; chmod 600 /run/munge.key
		munged --force --socket /run/munge.socket --key-file /run/munge.key --pid-file /run/munge.pid \
			--seed-file /run/munge.seed --log-file /run/munge.log`)
	c.on("a", conf+"slurmctld -D").prints("Running as primary controller")
	for _, host := range []string{"a", "b"} {
		c.on(host, conf+"slurmd -D").prints("slurmd started on")
	}

	c.ran("a a a", c.on("b", conf+srun+" -w a -n 3 $RANK_PROGRAM check"))
	c.ran("a a b b", c.on("b", conf+srun+" -N 2 --ntasks-per-node 2 $RANK_PROGRAM check"))
	c.ran("a b a b", c.on("b", conf+srun+" -N 2 --ntasks-per-node 2 -m cyclic --mpi=pmi2 $RANK_PROGRAM check"))

	sbatch := conf + filepath.Join(filepath.Dir(srun), "sbatch") + " --wait --output batch.out "
	c.ran("a", c.on("a", sbatch+"-w a -n 4 --wrap '$RANK_PROGRAM check' && cat batch.out"))
	script, err := filepath.Abs("../../examples/cluster/slurm.sbatch")
	assert.NoError(t, err)
	c.ran("a a b b", c.on("a", sbatch+"--ntasks-per-node 2 "+script+" $RANK_PROGRAM check && cat batch.out"))
}

// The variables are those that Kubeflow's operators and an indexed Job give their pods.
func TestKubernetesVariables(t *testing.T) {
	c := newCluster(t, "a", "b")
	for _, variables := range []string{
		"RANK=%d WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=23456",
		"PET_NODE_RANK=%d PET_NNODES=2 PET_MASTER_ADDR=a PET_MASTER_PORT=29500",
		"JOB_COMPLETION_INDEX=%d LBCOMM_SIZE=2 LBCOMM_ADDR=a:29500",
	} {
		pod := "LBCOMM_TOKEN=secret " + variables + " $RANK_PROGRAM check"
		c.ran("a b", c.on("b", fmt.Sprintf(pod, 1)), c.on("a", fmt.Sprintf(pod, 0)))
	}
}
