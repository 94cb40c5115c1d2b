//go:build linux

package harness

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"
)

// Main runs a comparison with a context that Ctrl-C or SIGTERM ends, so that its drivers end too.
// It exits if that fails.
func Main(name string, run func(context.Context) error) {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(name, ": ", err)
	}
}
