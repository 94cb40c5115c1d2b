package call

import (
	"hash/maphash"
	"math"

	"github.com/lbcomm/lbcomm/internal/elem"
)

const (
	// A Cache forgets all its calls once it has maxEntries, or their plans weigh maxWeight.
	maxEntries = 4096
	maxWeight  = 1 << 16
)

// A Cache keeps one communicator's valid calls, each with the plan P that its user
// has made for it. Training repeats its calls, and checking and planning a small one
// costs more than making it. A Cache is not safe for concurrent use.
type Cache[P any] struct {
	Rank, Size int

	table   []*Entry[P] // open addressing; at most half full, and a power of two long
	entries int
	weight  int
	spare   []*Entry[P]
}

// An Entry is a valid call and its plan.
type Entry[P any] struct {
	Valid
	// Plan keeps its memory when the Entry is reused for another call. Planned is then false.
	Plan    P
	Planned bool

	key    key
	cached bool
	users  int
}

// A key is all that Check reads of a call, apart from what Valid repeats. Whatever
// Check comes to depend on must be added here.
type key struct {
	hash     uint64
	kind     uint32
	dst, src int // in bytes, or on a device in elements
	distance int // from dst to src, if they overlap
}

// The bits of a key's kind beyond verb, type and operator.
const (
	deviceBit uint32 = 1 << (24 + iota)
	compositeBit
	uncountedBit
	libraryBit
	labelledBit // the call has a name, a detail or a shape
	anyTagBit
	badTagBit
)

var labelSeed = maphash.MakeSeed()

// Acquire returns the Entry of a call, or what is wrong with the call. The Entry stays
// as it is until Release.
func (c *Cache[P]) Acquire(s *Spec) (*Entry[P], error) {
	k := key{kind: uint32(s.Verb) | uint32(s.Type)<<8 | uint32(s.Op)<<16, dst: len(s.Dst), src: len(s.Src), distance: math.MinInt}
	if distance, overlap := elem.Distance(s.Dst, s.Src); overlap {
		k.distance = distance
	}
	if s.Device || s.Composite || s.Uncounted || s.Library || s.Shape.Matrix || len(s.Name)|len(s.Detail) != 0 || uint(s.Tag) > MaxTag {
		k.addRare(s)
	}
	k.hash = Mix(k.hash^uint64(k.kind)^uint64(s.Root)<<32, uint64(k.dst)^uint64(k.src)<<32)
	for i, mask := k.hash, uint64(len(c.table)-1); i&mask < uint64(len(c.table)); i++ {
		e := c.table[i&mask]
		if e == nil {
			break
		}
		if e.key.hash == k.hash && e.key.kind == k.kind && e.key.dst == k.dst && e.key.src == k.src && e.key.distance == k.distance &&
			e.Root == s.Root && (k.kind&labelledBit == 0 || e.hasLabels(s)) {
			e.users++
			return e, nil
		}
	}
	return c.check(s, &k)
}

// addRare adds what the typed verbs on slices mostly leave zero.
func (k *key) addRare(s *Spec) {
	set := func(bit uint32, on bool) {
		if on {
			k.kind |= bit
		}
	}
	set(deviceBit, s.Device)
	set(compositeBit, s.Composite)
	set(uncountedBit, s.Uncounted)
	set(libraryBit, s.Library)
	set(labelledBit, s.Shape.Matrix || s.Name != "" || s.Detail != "")
	set(anyTagBit, s.Tag == AnyTag)
	set(badTagBit, s.Tag < AnyTag || s.Tag > MaxTag)
	if s.Device { // Dst and Src then hold a message's ticket, whose length is fixed
		k.dst, k.src, k.distance = s.DstLen, s.SrcLen, len(s.Dst)<<32|len(s.Src)
	}
	k.hash = Mix(uint64(s.Shape.Rows), uint64(s.Shape.Cols))
	if s.Detail != "" {
		k.hash ^= maphash.String(labelSeed, s.Detail)
	}
}

func (v *Valid) hasLabels(s *Spec) bool {
	return v.Shape == s.Shape && v.Name == s.Name && v.Detail == s.Detail
}

// check is Acquire for a call that is not in the table.
func (c *Cache[P]) check(s *Spec, k *key) (*Entry[P], error) {
	if c.entries >= maxEntries || c.weight > maxWeight {
		c.forget()
	}
	var e *Entry[P]
	if last := len(c.spare) - 1; last >= 0 {
		e, c.spare = c.spare[last], c.spare[:last]
	} else {
		e = new(Entry[P])
	}
	e.key, e.Planned, e.users = *k, false, 1
	if err := e.Check(s, c.Rank, c.Size); err != nil {
		c.Release(e)
		return nil, err
	}
	if !s.Verb.Varying() || s.Composite { // comparing blocks would cost as much as checking them
		c.add(e)
	}
	return e, nil
}

func (c *Cache[P]) add(e *Entry[P]) {
	if 2*(c.entries+1) > len(c.table) {
		old := c.table
		c.table = make([]*Entry[P], max(8, 2*len(old)))
		for _, e := range old {
			if e != nil {
				c.insert(e)
			}
		}
	}
	c.insert(e)
	e.cached = true
	c.entries++
}

func (c *Cache[P]) insert(e *Entry[P]) {
	i, mask := e.key.hash, uint64(len(c.table)-1)
	for c.table[i&mask] != nil {
		i++
	}
	c.table[i&mask] = e
}

// forget empties the table. It keeps the entries for reuse, unless their plans are heavy.
func (c *Cache[P]) forget() {
	for _, e := range c.table {
		if e == nil {
			continue
		}
		e.cached = false
		if e.users == 0 {
			c.spare = append(c.spare, e)
		}
	}
	if c.weight > maxWeight {
		c.spare = nil
	}
	clear(c.table)
	c.entries, c.weight = 0, 0
}

// SetPlanned says that e's Plan is ready, and takes memory in proportion to weight.
func (c *Cache[P]) SetPlanned(e *Entry[P], weight int) {
	e.Planned = true
	if e.cached {
		c.weight += weight
	}
}

// Release ends the use of an Entry.
func (c *Cache[P]) Release(e *Entry[P]) {
	e.users--
	if !e.cached && e.users == 0 {
		c.spare = append(c.spare, e)
	}
}

// Clear frees the Cache's memory.
func (c *Cache[P]) Clear() { *c = Cache[P]{Rank: c.Rank, Size: c.Size} }
