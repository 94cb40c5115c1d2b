// Package survey lets `lbcomm info` ask the engine and its back ends what they
// find, which their public API does not say. Packages engine and nccl set the
// variables.
package survey

import "net/netip"

// Facts are what the engine would start from.
type Facts struct {
	Launcher   string      `json:"launcher"`
	Vectors    string      `json:"vector_instructions"` // those that the reductions use
	Interfaces []Interface `json:"interfaces"`          // those that LBCOMM_IFACE allows
	Settings   []Setting   `json:"settings"`
}

// Interface is a running network interface.
type Interface struct {
	Name  string       `json:"name"`
	Addrs []netip.Addr `json:"addresses"`
}

// Setting is a variable and the value in force.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
	Set   bool   `json:"set"` // in the environment
}

// Engine returns the facts, or why the environment is unusable.
var Engine func() (Facts, error)

// NCCL and MPI return why the back end cannot be used, or nil.
var (
	NCCL func() error
	MPI  func() error
)
