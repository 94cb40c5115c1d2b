package comm

import (
	"maps"
	"sync"
)

// Validity records which named entries of the program's state a rank holds whole. It outlasts a
// Heal, so that a rank whose filling was cut short by another death is not taken for one with a copy.
type Validity struct {
	mu          sync.Mutex      // guards all fields
	healed      bool            // the job has been through a Heal
	replacement bool            // the rank joined in one, so no entry is whole until it has been filled
	exceptions  map[string]bool // the names for which the opposite holds
	sharers     map[string]int  // how many ranks are known to mean the same by a name
}

// Validity returns the record of c's rank, which all of its communicators share.
func (c *Comm) Validity() *Validity { return &c.member.validity }

// Inherit starts the record of a rank in a healed world. old is its record in the world before, and nil for a replacement.
func (v *Validity) Inherit(old *Validity) {
	replacement, exceptions, sharers := true, map[string]bool(nil), map[string]int(nil)
	if old != nil {
		old.mu.Lock()
		replacement, exceptions, sharers = old.replacement, maps.Clone(old.exceptions), maps.Clone(old.sharers)
		old.mu.Unlock()
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.healed, v.replacement, v.exceptions, v.sharers = true, replacement, exceptions, sharers
}

// Healed reports whether the rank's world comes from a Heal.
func (v *Validity) Healed() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.healed
}

// Whole reports whether the rank holds the named entry whole.
func (v *Validity) Whole(name string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.exceptions[name] == v.replacement
}

// Set records whether the rank holds the named entry whole.
func (v *Validity) Set(name string, whole bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if whole != v.replacement {
		delete(v.exceptions, name)
		return
	}
	if v.exceptions == nil {
		v.exceptions = make(map[string]bool)
	}
	v.exceptions[name] = true
}

// Sharers returns how many ranks are known to mean the same entry by a name.
func (v *Validity) Sharers(name string) int {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.sharers[name]
}

// Share records that at least so many ranks mean the same entry by a name.
func (v *Validity) Share(name string, ranks int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.sharers == nil {
		v.sharers = make(map[string]int)
	}
	v.sharers[name] = max(v.sharers[name], ranks)
}
