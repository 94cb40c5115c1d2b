//go:build mpi && linux

package mpi_test

import (
	"cmp"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestRegistrationCachesServeNoStalePages(t *testing.T) {
	probe := exec.CommandContext(testkit.Context(t), cmp.Or(os.Getenv("CC"), "cc"), "-E", "testdata/rdma/card.c")
	if err := probe.Run(); err != nil {
		t.Skipf("CC does not find UCX's headers: %v", err)
	}
	program := build(t, "rdma")
	// With these, Open MPI's hooks tell UCX's cache what is unmapped, and UCX sets none.
	openMPIHooks := []string{
		"OMPI_MCA_pml=ucx", "OMPI_MCA_opal_common_ucx_tls=any", "OMPI_MCA_opal_common_ucx_devices=any",
		"OMPI_MCA_opal_common_ucx_opal_mem_hooks=1",
	}
	for name, variables := range map[string][]string{"init": nil, "adopt": openMPIHooks} {
		t.Run(name, func(t *testing.T) {
			output, err := launch(t, 2, append(variables, "GOMAXPROCS=2"), program, name)
			require.NoError(t, err, output)
			t.Log(output)
		})
	}
}
