package engine_test

import (
	"testing"

	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	procs.Serve()
	testkit.Main(m)
}
