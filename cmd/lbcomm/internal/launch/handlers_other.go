//go:build !linux

package launch

import "os"

// signalHandlers cannot tell which processes handle a signal, so it keeps back
// the one that must not end the job.
func (g *group) signalHandlers(sig os.Signal) {
	if sig != statusSignal {
		g.signal(sig)
	}
}
