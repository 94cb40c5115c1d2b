package engine_test

import (
	"testing"

	"github.com/lbcomm/lbcomm/internal/testkit"
	"github.com/lbcomm/lbcomm/internal/testkit/procs"
)

func TestMain(m *testing.M) {
	procs.Serve()
	testkit.Main(m)
}
