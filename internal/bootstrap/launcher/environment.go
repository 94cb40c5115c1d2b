package launcher

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/lbcomm/lbcomm/internal/settings"
)

// environment reads variables and keeps the first complaint.
type environment struct {
	getenv  func(string) string
	lineage lineage
	err     error
}

func (e *environment) text(name string) string { return strings.TrimSpace(e.getenv(name)) }

func (e *environment) has(name string) bool { return e.text(name) != "" }

// first returns the value of the first variable that is set.
func (e *environment) first(names ...string) (value string) {
	for _, name := range names {
		value = cmp.Or(value, e.text(name))
	}
	return value
}

func (e *environment) check(name string, err error) {
	switch {
	case err == nil || e.err != nil:
	case !e.has(name):
		e.err = fmt.Errorf("%s is not set", name)
	default:
		e.err = fmt.Errorf("%s is %q: %w", name, e.getenv(name), err)
	}
}

func (e *environment) number(name string) int {
	n, err := settings.Count(e.text(name))
	e.check(name, err)
	return n
}

// optional returns 0 for a variable that is not set.
func (e *environment) optional(name string) int {
	if !e.has(name) {
		return 0
	}
	return e.number(name)
}

// join makes a job's name of the values of those variables that are set.
func (e *environment) join(names ...string) string {
	var values []string
	for _, name := range names {
		if e.has(name) {
			values = append(values, e.text(name))
		}
	}
	return strings.Join(values, "/")
}

func (e *environment) host(name string) string { return strings.Trim(e.text(name), "[]") }

// addr returns the zero Addr if the host is not set.
func (e *environment) addr(hostName, portName string) settings.Addr {
	if e.host(hostName) == "" {
		return settings.Addr{}
	}
	const torchDefault = "29500"
	port, err := settings.Port(cmp.Or(e.text(portName), torchDefault))
	e.check(portName, err)
	return settings.Addr{Host: e.host(hostName), Port: port}
}
