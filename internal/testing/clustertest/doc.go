// Package clustertest runs jobs under real launchers and across networks, on
// hosts made of Linux namespaces. It holds only tests.
//
// A test's hosts have no route to anywhere else, and all that runs on them ends
// with the test. Making them takes root, iproute2 and util-linux; without those,
// the tests skip. So does the test of a program that is not found:
//
//	LBCOMM_TEST_OPENMPI   Open MPI's mpirun, or several, separated by ":"; default mpirun.openmpi
//	LBCOMM_TEST_MPICH     MPICH's mpiexec; default mpiexec.hydra
//	LBCOMM_TEST_SLURM     srun; slurmctld, slurmd and munged must be on the PATH; no default
//	LBCOMM_TEST_TORCHRUN  torchrun; no default
//	LBCOMM_TEST_SLOW      must be set, to any value, unless the race detector is on
//
// The delayed link needs vde_switch and wirefilter, and the firewall nft.
package clustertest
