package engine_test

import (
	"flag"
	"testing"

	"github.com/lbcomm/lbcomm/internal/testing/procs"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) {
	procs.Serve()
	if !testkit.Slow() {
		_ = flag.Set("rapid.checks", "10") // the command line overrides it
	}
	testkit.Main(m)
}
