package clustertest

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// resolveOwnNames suits launchers that advertise what their host's name resolves to.
func (c *cluster) resolveOwnNames() {
	for _, host := range []string{"a", "b", "c", "z"} {
		c.write("hosts."+host, "127.0.0.1 localhost\n198.51.100.1 a\n198.51.100.2 b\n198.51.100.3 c\n198.51.100.4 z\n")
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
		t.Run(path+"/around a script", func(t *testing.T) {
			c := newCluster(t, "a")
			c.write("three", threeRanks)
			c.ran("a a a", c.on("a", mpirun+"-n 1 ./three"))
			c.ran("a a", c.on("a", "export RANK=1 WORLD_SIZE=5; "+mpirun+"-n 2 $RANK_PROGRAM check"))
		})
		// In containers, both mpiruns have one process id. The first job's rank 0 is waiting
		// when the second job runs, and its rank 1 starts only afterwards.
		for hosts, placed := range map[string]string{"a:2": "a a", "a,b": "a b"} {
			t.Run(path+"/two containers/"+hosts, func(t *testing.T) {
				c := newCluster(t, "a", "b")
				c.write("late", "#!/bin/sh\n[ $OMPI_COMM_WORLD_RANK = $1 ] && until [ -e $2 ]; do sleep 0.02; done\nLBCOMM_LOG=debug exec $RANK_PROGRAM check")
				contained := func(late string) *process {
					name := "container." + late[:1]
					c.write(name, "mount -t tmpfs tmp /run/tmp\n"+mpirun+"--host "+hosts+" -n 2 ./late "+late)
					return c.on("a", "mkdir -p /run/tmp; unshare --pid --fork --mount-proc sh ./"+name)
				}
				first := contained("1 second-is-over")
				first.prints("registered")
				second := contained("0 rank-1-has-looked")
				second.prints("no rendezvous yet")
				c.write("rank-1-has-looked", "")
				c.ran(placed, second)
				c.write("second-is-over", "")
				c.ran(placed, first)
			})
		}
		t.Run(path+"/prterun", func(t *testing.T) {
			prterun := filepath.Join(filepath.Dir(path), "prterun")
			needs(t, prterun)
			c := newCluster(t, "a", "b")
			run := strings.Replace(mpirun, path+" ", prterun+" ", 1) + "--host a:2,b -n 3 "
			run = strings.Replace(run, "--oversubscribe", "--map-by :oversubscribe", 1)
			assert.Contains(t, c.on("a", run+"$RANK_PROGRAM check").fails(), "set LBCOMM_SIZE")
			c.ran("a a b", c.on("a", run+"-x LBCOMM_SIZE=3 $RANK_PROGRAM check"))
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
	c.ran("a b", c.on("front", "LBCOMM_ADDR=a:7000 "+mpiexec+"-hosts a,b -n 2 $RANK_PROGRAM check"))
	c.ran("a", c.on("a", mpiexec+"-pmi-port -n 1 $RANK_PROGRAM check"))
	c.ran("a a a", c.on("a", mpiexec+"-pmi-port -n 3 $RANK_PROGRAM check"))
	c.ran("a a b b", c.on("front", mpiexec+"-pmi-port -hosts a:2,b:2 -n 4 $RANK_PROGRAM check"))
	assert.NoFileExists(t, filepath.Join(c.dir, ".config/lbcomm/token"), "the token travels by PMI")

	// The second program finds the session used up.
	c.write("twice", "#!/bin/sh -e\n$RANK_PROGRAM check >/dev/null\n$RANK_PROGRAM check")
	c.ran("a a", c.on("a", "LBCOMM_ADDR=a:7000 "+mpiexec+"-n 2 ./twice"))
}

// The first job's rank 1 and the second job's rank 0 look elsewhere, so the other two find each other.
func TestMPICHJobsAtOneAddressDoNotMix(t *testing.T) {
	mpiexec := tool(t, "LBCOMM_TEST_MPICH", "mpiexec.hydra") + " -launcher ssh -launcher-exec $HOME/login -iface eth0 "
	c := newCluster(t, "a", "b")
	c.write("astray", "#!/bin/sh\n[ $PMI_RANK = $1 ] && export LBCOMM_ADDR=a:700$2\nexec $RANK_PROGRAM check")
	mpiexec = "LBCOMM_TOKEN=shared LBCOMM_ADDR=a:7000 " + mpiexec + "-hosts a,b -n 2 ./astray "
	for _, p := range []*process{c.on("a", mpiexec+"1 1"), c.on("a", mpiexec+"0 2")} {
		p.prints("job id must be the same on all ranks")
	}
	c.halt()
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

// Two jobs of two ranks run in each case, and on two of the ranks both launchers give one number.
func TestTorchrunAndLbcommRunInsideEachOther(t *testing.T) {
	torchrun := tool(t, "LBCOMM_TEST_TORCHRUN", "") + " --no-python --nproc-per-node 2 --standalone "
	c := newCluster(t, "a")
	c.build("cmd/lbcomm")
	for _, launchers := range []string{torchrun + "./lbcomm run -n 2 ", "./lbcomm run -n 2 " + torchrun} {
		output := c.on("a", launchers+"$RANK_PROGRAM check").succeeds()
		assert.ElementsMatch(t, slices.Repeat(reports("a", "a"), 2), reportLine.FindAllString(output, -1), output)
	}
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
