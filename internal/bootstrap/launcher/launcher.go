// Package launcher finds out what a launcher tells a process about its job. It
// reads only the environment and the /proc that it is given.
package launcher

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// Place is what a launcher tells.
type Place struct {
	Launcher   string
	Rank, Size int    // Size may be 0 if there is a PMIPort to ask
	LocalSize  int    // the ranks on this machine, or 0 if that is not known
	Token      string // a secret that only the job's processes are given
	ListenFD   int    // if positive, an inherited listener on LBCOMM_ADDR
	OuterAddr  string // the LBCOMM_ADDR of an enclosing job, which is not this one's

	// JobID is the launcher's name for the job. It is empty for ranks numbered by hand.
	JobID string
	// Instance tells apart jobs that have one JobID. It is 0 on a rank that cannot know it.
	Instance uint32

	// The ranks can meet in the first of these ways that is set.
	Addr    settings.Addr // an address that rank 0 is to bind
	PMIFD   int           // a socket on which the launcher speaks PMI-1
	PMIPort string        // or the HOST:PORT where it does
	Name    string        // one that no concurrent job has; unless OneMachine, needs Hosts
	Hosts   []string      // names or addresses that may be those of rank 0's machine

	// OtherHosts are where rank 0 is seldom.
	OtherHosts []string
	// HostsExist says that Hosts are up, so a name that does not resolve now never will.
	HostsExist bool
	// Remedy is what else than LBCOMM_ADDR helps ranks that cannot meet.
	Remedy string
}

// OneMachine reports whether this machine is known to hold all the ranks.
func (p Place) OneMachine() bool { return p.Size > 0 && p.LocalSize == p.Size }

// HasPMI reports whether the launcher offers a PMI session.
func (p Place) HasPMI() bool { return p.PMIFD > 0 || p.PMIPort != "" }

// Names lists what Find accepts.
func Names() []string {
	names := []string{"auto"}
	for _, k := range kinds {
		if !slices.Contains(names, k.name) {
			names = append(names, k.name)
		}
	}
	return append(names, "none")
}

// Find returns this process's place under the launcher with one of Names; "auto"
// or "" takes the innermost. Without a launcher, the place is rank 0 of 1.
func Find(name string) (Place, error) { return detect(name, os.Getenv, os.DirFS("/proc")) }

func detect(name string, getenv func(string) string, proc fs.FS) (Place, error) {
	e := &environment{getenv: getenv, lineage: newLineage(proc)}
	auto := name == "" || name == "auto"
	var claims []claim
	var lacking []string
	for order, k := range kinds {
		if !auto && k.name != name {
			continue
		}
		if i := slices.IndexFunc(k.markers, func(marker string) bool { return !e.has(marker) }); i >= 0 {
			lacking = append(lacking, k.markers[i])
		} else if !auto || k.unless == nil || !k.unless(e) {
			claims = append(claims, e.claim(k, order))
		}
	}
	switch {
	case len(claims) > 0:
		return e.place(claims)
	case !auto && name != "none":
		return Place{}, fmt.Errorf("LBCOMM_LAUNCHER is %s, but %s is not set", name, strings.Join(slices.Compact(lacking), " or "))
	case auto && e.has(jobenv.Size): // a mistake, not a wish to run alone
		return Place{}, fmt.Errorf("%s is set, but %s is not set and no launcher gives a rank%s", jobenv.Size, jobenv.Rank, orAlone)
	}
	return Place{Launcher: "none", Size: 1}, nil
}

const orAlone = " (LBCOMM_LAUNCHER=none runs this process alone)"

// place describes the job of the innermost claim.
func (e *environment) place(claims []claim) (Place, error) {
	c, err := e.innermost(claims)
	if err != nil {
		return Place{}, err
	}
	p := Place{Launcher: c.name, Rank: e.number(c.rankName), Size: e.optional(c.sizeName), OuterAddr: e.outerAddr(c)}
	switch {
	case e.err != nil:
	case !e.has(c.sizeName) && !c.asksSize:
		e.err = fmt.Errorf("%s=%d makes this process a rank, but %s is not set: set %s to the number of ranks",
			c.rankName, p.Rank, c.sizeName, jobenv.Size)
	case e.has(c.sizeName) && p.Rank >= p.Size:
		e.err = fmt.Errorf("%s=%d is not below %s=%d", c.rankName, p.Rank, c.sizeName, p.Size)
	case p.Size != 1:
		p.LocalSize = e.optional(c.localSize)
		if c.describe != nil {
			c.describe(e, &p)
		}
	}
	if e.err != nil {
		return Place{}, fmt.Errorf("launcher %s: %w%s", c.name, e.err, orAlone)
	}
	return p, nil
}
