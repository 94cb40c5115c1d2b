package clustertest

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// The node "alias" is host c: only Slurm knows it by that name.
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
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0,bf_interval=1
MailProg=/bin/true
ReturnToService=2
NodeName=alias NodeHostname=c NodeAddr=198.51.100.3 CPUs=8
NodeName=a,b,z CPUs=8
PartitionName=all Nodes=ALL Default=YES
`

// slurm is a cluster on which Slurm runs.
type slurm struct {
	*cluster
	bin string // where Slurm's commands are
}

func newSlurm(t *testing.T) slurm {
	bin := filepath.Dir(tool(t, "LBCOMM_TEST_SLURM", ""))
	s := slurm{newCluster(t, "a", "b", "c", "z"), bin}
	s.resolveOwnNames()
	s.write("slurm.conf", slurmConf)
	s.write("cgroup.conf", "CgroupPlugin=cgroup/v1\n") // never used, but slurmd insists on loading one
	s.must(`mkdir /run/state /run/spool-a /run/spool-b /run/spool-alias /run/spool-z
		head -c 128 /dev/urandom >/run/munge.key; chmod 600 /run/munge.key
		munged --force --socket /run/munge.socket --key-file /run/munge.key --pid-file /run/munge.pid \
			--seed-file /run/munge.seed --log-file /run/munge.log`)
	s.on("a", "slurmctld -D").prints("Running as primary controller")
	for _, host := range []string{"a", "b", "c", "z"} {
		s.on(host, "slurmd -D").prints("slurmd started on")
	}
	return s
}

// on starts a shell command that may use Slurm's.
func (s slurm) on(host, script string) *process {
	return s.cluster.on(host, "export SLURM_CONF=$HOME/slurm.conf PATH="+s.bin+":$PATH; "+script)
}

func TestSlurm(t *testing.T) {
	s := newSlurm(t)
	s.ran("a a a", s.on("b", "srun -w a -n 3 $RANK_PROGRAM check"))
	s.ran("a a b b", s.on("b", "srun -w a,b --ntasks-per-node 2 $RANK_PROGRAM check"))
	s.ran("a b a b", s.on("b", "srun -w a,b --ntasks-per-node 2 -m cyclic --mpi=pmi2 $RANK_PROGRAM check"))

	const sbatch = "sbatch --wait --output batch.out "
	s.ran("a", s.on("a", sbatch+"-w a -n 4 --wrap '$RANK_PROGRAM check' && cat batch.out"))
	script, err := filepath.Abs("../../../examples/cluster/slurm.sbatch")
	require.NoError(t, err)
	s.ran("a a b b", s.on("a", sbatch+"-w a,b --ntasks-per-node 2 "+script+" $RANK_PROGRAM check && cat batch.out"))
}

// threeRanks is a script that starts a job of its own, as PyTorch's users write them.
const threeRanks = `#!/bin/sh
for rank in 0 1 2; do RANK=$rank WORLD_SIZE=3 MASTER_ADDR=localhost MASTER_PORT=7000 $RANK_PROGRAM check & done
wait
`

func TestSlurmAndLaunchersInsideEachOther(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	s := newSlurm(t)
	s.write("three", threeRanks)
	s.build("cmd/lbcomm")
	for _, mpi := range []string{"none", "pmi2", "cray_shasta"} {
		s.ran("a a a", s.on("b", "srun -w a -n 1 --mpi="+mpi+" ./three"))
		s.ran("a", s.on("b", "srun -w a -n 1 --mpi="+mpi+" $RANK_PROGRAM check"))
	}
	s.ran("a a a", s.on("a", "./lbcomm run -n 1 ./three"))
	s.ran("a b", s.on("a", "./lbcomm run -n 1 srun -w a,b $RANK_PROGRAM check"))
	s.ran("a b", s.on("a", "RANK=0 WORLD_SIZE=2 srun -w a,b --mpi=cray_shasta $RANK_PROGRAM check"))
	s.ran("a a", s.on("a", "salloc -w a -n 3 srun -n 1 --mpi=pmi2 srun --overlap -n 2 --mpi=none $RANK_PROGRAM check"))
	assert.Contains(t, s.on("a", "RANK=0 WORLD_SIZE=3 srun -w a,b $RANK_PROGRAM check").fails(), "set LBCOMM_LAUNCHER to slurm or env")
}

func TestSlurmStepsWhoseFirstNodeIsNotRankZeros(t *testing.T) {
	s := newSlurm(t)
	s.ran("b a a", s.on("a", "srun -w b -n 1 $RANK_PROGRAM check : -w a -n 2 $RANK_PROGRAM check"))
	// Within one allocation, the last node has the place that the list gives it, and so nothing to go by.
	s.ran("b a z", s.on("a", "salloc -w a,b,z srun -N 1 -n 1 -w b $RANK_PROGRAM check : -N 2 -n 2 -w a,z $RANK_PROGRAM check"))
	s.ran("b a", s.on("a", "srun -w b,a -n 2 -m arbitrary $RANK_PROGRAM check"))

	output := s.on("a", "srun -w alias,b $RANK_PROGRAM check").fails()
	assert.Equal(t, 2, strings.Count(output, "--mpi=pmi2"), output)
	assert.NotContains(t, output, "deadline")
	s.ran("c b", s.on("a", "srun -w alias,b --mpi=pmi2 $RANK_PROGRAM check"))
}

// Each job has one rank that never starts, so that the other two can only meet each other.
func TestSlurmArrayJobsDoNotMix(t *testing.T) {
	s := newSlurm(t)
	s.write("half", `#!/bin/sh
[ $SLURM_PROCID != $SLURM_ARRAY_TASK_ID ] || LBCOMM_ADDR=a:7000 exec $RANK_PROGRAM check`)
	output := s.on("a", "sbatch --wait --array 0-1 -w a -n 2 --output %a.out --wrap 'srun ./half'; cat 0.out 1.out").succeeds()
	assert.Equal(t, 2, strings.Count(output, "job id must be the same on all ranks"), output)
}
