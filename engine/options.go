package engine

import (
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

type commSettings struct {
	name      string
	timeout   time.Duration
	transport transportChoice
	err       error // from a bad option
}

// CommOption sets a property of a new communicator. It inherits the others from
// its parent.
type CommOption struct{ apply func(*commSettings) }

// WithName gives the name that errors and warnings use.
func WithName(name string) CommOption {
	return CommOption{func(s *commSettings) { s.name = name }}
}

// WithTimeout limits each call as Config.Timeout does. Zero keeps the parent's
// limit, and a negative value means none.
func WithTimeout(limit time.Duration) CommOption {
	return CommOption{func(s *commSettings) {
		if limit != 0 {
			s.timeout = limit
		}
	}}
}

// WithTransport chooses auto, shm or tcp, as Config.Transport does. All ranks of
// the new communicator must choose the same. With shm or tcp it uses the built-in
// engine, whatever Config.Backend says.
func WithTransport(transport string) CommOption {
	return CommOption{func(s *commSettings) {
		word := strings.ToLower(strings.TrimSpace(transport))
		if i := slices.Index(transportNames, word); i >= 0 {
			s.transport = transportChoice(i)
		} else if word != "" {
			s.err = fmt.Errorf("the transport is %q, and must be auto, shm or tcp", transport)
		}
	}}
}

// derive returns the settings of a child whose default name ends in suffix.
func (s commSettings) derive(suffix string, options []CommOption) commSettings {
	if !strings.HasSuffix(s.name, suffix) { // repeated Dups or Shrinks must not grow the name
		s.name += suffix
	}
	for _, option := range options {
		if option.apply != nil {
			option.apply(&s)
		}
	}
	return s
}
