package comm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// transportChoice is which transports a communicator may use.
type transportChoice uint8

const (
	anyTransport transportChoice = iota
	shmOnly
	tcpOnly
)

var transportNames = []string{anyTransport: "auto", shmOnly: "shm", tcpOnly: "tcp"}

// Settings are the properties of a communicator that its children inherit.
type Settings struct {
	name         string
	timeout      time.Duration
	transport    transportChoice
	reproducible bool
	err          error // from a bad option
}

// An Option changes the Settings of a new communicator.
type Option func(*Settings)

// SetName is engine.WithName.
func (s *Settings) SetName(name string) { s.name = name }

// SetTimeout is engine.WithTimeout.
func (s *Settings) SetTimeout(limit time.Duration) { s.timeout = cmp.Or(limit, s.timeout) }

// SetTransport is engine.WithTransport.
func (s *Settings) SetTransport(transport string) {
	word := strings.ToLower(strings.TrimSpace(transport))
	if i := slices.Index(transportNames, word); i >= 0 {
		s.transport = transportChoice(i)
	} else if word != "" {
		s.err = fmt.Errorf("the transport is %q, and must be auto, shm or tcp", transport)
	}
}

// SetReproducible gives the communicator the sums of Config.Reproducible. All its ranks must set it.
func (s *Settings) SetReproducible() { s.reproducible = true }

// derive returns the settings of a child whose default name ends in suffix.
func (s *Settings) derive(suffix string, option Option) Settings {
	child := *s
	if !strings.HasSuffix(s.name, suffix) { // repeated Dups or Shrinks must not grow the name
		child.name += suffix
	}
	if option != nil {
		option(&child)
	}
	return child
}
