package call

import (
	"hash/maphash"
	"math"

	"github.com/lbcomm/lbcomm/internal/elem"
)

const (
	// A Cache forgets all its calls once it has maxEntries, or their plans weigh maxWeight
	// and weightPerRank for each rank, since a plan can have steps for every peer.
	maxEntries    = 4096
	maxWeight     = 1 << 16
	weightPerRank = 256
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
	dst, src int // bytes
	distance int // from dst to src, if they overlap

	dstLen, srcLen int
}

// The bits of a key's kind beyond verb, type and operator.
const (
	deviceBit uint32 = 1 << (24 + iota)
	compositeBit
	uncountedBit
	libraryBit
	encodedBit
	labelledBit // the call has a name, a detail, a shape or lengths on a device
	anyTagBit
	badTagBit
)

var labelSeed = maphash.MakeSeed()

// Acquire returns the Entry of a call, or what is wrong with the call. The Entry stays
// as it is until Release.
func (c *Cache[P]) Acquire(s *Spec) (*Entry[P], error) {
	kind := uint32(s.Verb) | uint32(s.Type)<<8 | uint32(s.Op)<<16
	distance, overlap := elem.Distance(s.Dst, s.Src)
	if !overlap {
		distance = math.MinInt
	}
	hash := uint64(len(s.Dst)) + uint64(len(s.Src))<<24 + uint64(s.Root)<<48
	if s.Device || s.Composite || s.Uncounted || s.Library || s.Shape.Matrix || len(s.Name)|len(s.Detail) != 0 || uint(s.Tag) > MaxTag {
		kind, hash = kind|rareBits(s), hash+rareHash(s)
	}
	hash = (hash + uint64(kind)<<8) * 0x9e3779b97f4a7c15
	for i := hash >> hashShift; len(c.table) > 0; i++ {
		e := c.table[i&uint64(len(c.table)-1)]
		if e == nil {
			break
		}
		if k := &e.key; k.kind == kind && k.dst == len(s.Dst) && k.src == len(s.Src) && k.distance == distance && e.Root == s.Root &&
			(kind&labelledBit == 0 || e.hasLabels(s)) {
			e.users++
			return e, nil
		}
	}
	return c.check(s, &key{hash, kind, len(s.Dst), len(s.Src), distance, s.DstLen, s.SrcLen})
}

// hashShift takes the highest bits of a hash, which are its best, and enough for the largest table.
const hashShift = 64 - 14

// rareBits returns the bits for what the typed verbs on slices mostly leave zero.
func rareBits(s *Spec) (bits uint32) {
	set := func(bit uint32, on bool) {
		if on {
			bits |= bit
		}
	}
	set(deviceBit, s.Device)
	set(compositeBit, s.Composite)
	set(uncountedBit, s.Uncounted)
	set(libraryBit, s.Library)
	set(encodedBit, s.Encoded) // only a call with a Detail is, so Acquire need not test it
	set(labelledBit, s.Device || s.Shape.Matrix || s.Name != "" || s.Detail != "")
	set(anyTagBit, s.Tag == AnyTag)
	set(badTagBit, s.Tag < AnyTag || s.Tag > MaxTag)
	return bits
}

func rareHash(s *Spec) uint64 {
	hash := Mix(uint64(s.Shape.Rows+s.DstLen), uint64(s.Shape.Cols+s.SrcLen))
	if s.Detail != "" {
		hash ^= maphash.String(labelSeed, s.Detail)
	}
	return hash
}

func (e *Entry[P]) hasLabels(s *Spec) bool {
	return e.Shape == s.Shape && e.Name == s.Name && e.Detail == s.Detail && e.key.dstLen == s.DstLen && e.key.srcLen == s.SrcLen
}

// check is Acquire for a call that is not in the table.
func (c *Cache[P]) check(s *Spec, k *key) (*Entry[P], error) {
	if c.entries >= maxEntries || c.isHeavy() {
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
	i, mask := e.key.hash>>hashShift, uint64(len(c.table)-1)
	for c.table[i&mask] != nil {
		i++
	}
	c.table[i&mask] = e
}

func (c *Cache[P]) isHeavy() bool { return c.weight > maxWeight+weightPerRank*c.Size }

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
	if c.isHeavy() {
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
