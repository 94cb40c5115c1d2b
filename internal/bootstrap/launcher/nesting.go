package launcher

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/settings"
)

// A claim is one launcher's account of this process. A launcher's children
// inherit the variables of those around it, so there may be several.
type claim struct {
	kind
	order      int // in kinds
	rank, size int // size is 0 if it is not told
	text       string

	// age counts the ancestors in a row that were started with the same claim.
	age int
	// direct says that the launcher itself started the oldest process to have the claim.
	direct bool
	byHand bool // a wrapper may have set it without starting a process
	proven bool // it is no wrapper's copy of another claim
}

func (e *environment) claim(k kind, order int) claim {
	// Beside LBCOMM_RANK, LBCOMM_SIZE is of that rank's job.
	if !e.has(k.sizeName) && !e.has(jobenv.Rank) && (e.has(jobenv.Size) || k.sizeName == "") {
		k.sizeName = jobenv.Size
	}
	c := claim{kind: k, order: order, byHand: k.level == levelScript || k.level == levelOurs && !e.has(jobenv.StatusFD)}
	c.proven = e.has(k.proof)
	// A value that cannot be read is an error only in the claim that is taken.
	c.rank, _ = settings.Count(e.text(k.rankName))
	c.size, _ = settings.Count(e.text(k.sizeName))
	c.text = fmt.Sprintf("%s (%s=%s", k.name, k.rankName, e.text(k.rankName))
	if e.has(k.sizeName) {
		c.text += fmt.Sprintf(", %s=%s", k.sizeName, e.text(k.sizeName))
	}
	c.text += ")"
	return c
}

// date finds out when the claim entered the environment.
func (e *environment) date(c *claim) {
	c.age = e.inheritedThrough(c.markers[0], c.rankName, c.sizeName)
	if processes := e.lineage.processes(); c.age < len(processes) {
		c.direct = e.text(c.taskPID) == strconv.Itoa(processes[c.age].pid)
	}
}

// inheritedThrough counts the ancestors in a row that have this process's values of some variables.
func (e *environment) inheritedThrough(names ...string) (n int) {
	for i, p := range e.lineage.processes() {
		if i > 0 && slices.ContainsFunc(names, func(name string) bool { return p.env[name] != e.getenv(name) }) {
			break
		}
		n = i
	}
	return n
}

// innermost returns the claim that is inside all others.
func (e *environment) innermost(claims []claim) (claim, error) {
	if len(claims) > 1 { // images and scripts set WORLD_SIZE=1 as a default
		claims = slices.DeleteFunc(claims, func(c claim) bool { return c.level == levelScript && c.size == 1 })
	}
	if len(claims) == 1 {
		return claims[0], nil
	}
	for i := range claims {
		e.date(&claims[i])
	}
	var conflict error
	for _, a := range claims {
		rival := slices.IndexFunc(claims, func(b claim) bool { return a.order != b.order && !a.inside(b) })
		if rival < 0 {
			return a, nil
		}
		if b := claims[rival]; conflict == nil || !b.inside(a) && a.order < b.order {
			conflict = fmt.Errorf("the launchers %s and %s disagree, and which is inside the other cannot be told: set LBCOMM_LAUNCHER to %s or %s",
				a.text, b.text, a.name, b.name)
		}
	}
	return claim{}, conflict
}

// inside reports whether a is to be believed rather than b. If neither is, the nesting cannot be told.
func (a claim) inside(b claim) bool {
	switch {
	case a.rank == b.rank && a.size == b.size && a.size > 0 && !a.startedUnder(b) && !b.startedUnder(a):
		return a.order < b.order
	case a.completes(b) || b.completes(a):
		return a.completes(b)
	case a.level == levelPod || b.level == levelPod:
		return a.level < b.level
	case a.wraps(b) || b.wraps(a):
		return b.wraps(a)
	case a.age != b.age:
		// With equal sizes, a rank on which the numbers happen to agree takes the first in order, unless a is proven.
		return a.age < b.age && (a.size != b.size || a.size == 0 || a.proven || a.order < b.order)
	case a.rulesOut(b) || b.rulesOut(a):
		return a.rulesOut(b)
	case a.level != b.level && (a.level == levelOurs || b.level == levelOurs || a.level != levelScript && b.level != levelScript):
		return a.level < b.level
	}
	// A launcher of one process is what runs a script that starts several.
	return b.size == 1 && a.size != 1
}

// startedUnder reports whether a's launcher ran inside b's, however alike their numbers are.
func (a claim) startedUnder(b claim) bool { return a.proven && a.age < b.age }

// completes reports whether a is a wrapper's copy of b's rank, with the size that b lacks.
func (a claim) completes(b claim) bool {
	return a.level == levelScript && a.size > 0 && b.size == 0 && a.rank == b.rank && a.age <= b.age
}

// wraps reports whether a, wherever it is, only starts one rank of b's job, as srun -n 1 may.
func (a claim) wraps(b claim) bool { return a.size == 1 && b.size > 1 && b.level < a.level }

// rulesOut reports whether b, which is as old as a, came in from outside a's launcher:
// it would have taken another process, or can only renumber a's tasks.
func (a claim) rulesOut(b claim) bool {
	return a.direct && (!b.byHand || b.level == levelScript && a.size == b.size)
}

// outerAddr returns the LBCOMM_ADDR that came from a `lbcomm run` around c's launcher.
func (e *environment) outerAddr(c claim) string {
	if c.level == levelOurs || !e.has(jobenv.StatusFD) || e.inheritedThrough(jobenv.Addr) < e.inheritedThrough(jobenv.StatusFD) {
		return ""
	}
	return e.text(jobenv.Addr)
}
