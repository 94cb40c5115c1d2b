package call

import (
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/lbcomm/lbcomm/internal/elem"
)

// Valid is what checking finds out about a call. It holds neither buffers nor tag,
// so calls that differ only in those can share one. A message has its peer in Root
// and its length in Count.
type Valid struct {
	Signature
	Digest   uint64   // the Signature's Hash
	Envelope Envelope // of a message

	// Own is the length of this rank's block or buffer, in elements.
	Own int
	// Send and Recv are copies of a V form's blocks, with their offsets spelled out.
	Send, Recv Blocks
	Sparse     bool
	Unchecked  bool
	Library    bool
	Encoded    bool

	// DstBytes and SrcBytes are 0 for a buffer that only the root needs, on the other ranks.
	DstBytes, SrcBytes int
	// CopySrc says that the buffers overlap without being in place.
	CopySrc bool

	// What success adds to the counters, if Counted. A Recv finds its own bytes.
	Counted        bool
	Sent, Received int64

	blocks []int // backs Send and Recv
}

// Call is a valid call with its buffers, which overlap only if it is in place.
type Call struct {
	*Valid
	Dst, Src []byte
	Tag      int
}

// Bind makes c the call that s describes, given that v is what checking found for it.
func (c *Call) Bind(v *Valid, s *Spec) {
	c.Valid, c.Dst, c.Src, c.Tag = v, s.Dst[:v.DstBytes], s.Src[:v.SrcBytes], s.Tag
}

// Nested describes a collective on host memory again, as a part of an exclusive call.
func (c *Call) Nested() Spec {
	return Spec{
		Verb: c.Verb, Type: c.Type, Op: c.Op, Root: c.Root, Name: c.Name, Detail: c.Detail, Shape: c.Shape,
		Dst: c.Dst, Src: c.Src, Send: c.Send, Recv: c.Recv, Sparse: c.Sparse, Unchecked: c.Unchecked, Uncounted: true,
	}
}

// Check validates a call of one rank in a communicator of that size, and fills v.
// It reuses v's memory.
func (v *Valid) Check(s *Spec, rank, size int) error {
	*v = Valid{
		Signature: Signature{Verb: s.Verb, Type: s.Type, Op: s.Op, Device: s.Device, Root: s.Root, Shape: s.Shape, Name: s.Name, Detail: s.Detail},
		Counted:   !s.Uncounted, blocks: v.blocks[:0],
	}
	k := checker{spec: s, out: v, rank: rank, size: size, dst: s.DstLen, src: s.SrcLen}
	err := k.check()
	v.Digest, v.Envelope = v.Hash(), v.envelope()
	return err
}

// A checker validates one call, and works out its signature and payload.
// Lengths are in elements.
type checker struct {
	spec       *Spec
	out        *Valid
	rank, size int
	dst, src   int

	// What the rules of package stats count.
	sent, received int
	// inPlace is how far after the start of dst src starts, if the call is in place.
	inPlace int
}

// notInPlace is the inPlace of a verb that has no such form.
const notInPlace = math.MinInt / 32

func (k *checker) check() error {
	s := k.spec
	switch {
	case s.Verb.Rooted() && (s.Root < 0 || s.Root >= k.size):
		return fmt.Errorf("the root is %d, and must be from 0 to %d", s.Root, k.size-1)
	case s.Verb.Reduces() && !s.Type.Allows(s.Op):
		return fmt.Errorf("the operator is %v, and %v allows %s", s.Op, s.Type, allowedOps(s.Type))
	case s.Verb == Barrier || s.Composite:
		return nil
	case s.Verb == Probe:
		return k.message()
	case !s.Type.Valid():
		return fmt.Errorf("the element type is %v", s.Type)
	}
	return k.buffers()
}

func allowedOps(t elem.Type) string {
	var allowed []string
	for op := range elem.NumOps {
		if t.Allows(op) {
			allowed = append(allowed, op.String())
		}
	}
	return strings.Join(allowed, ", ")
}

func (k *checker) buffers() error {
	s, out := k.spec, k.out
	shift := bits.TrailingZeros(uint(s.Type.Size()))
	if !s.Device {
		k.dst, k.src = len(s.Dst)>>shift, len(s.Src)>>shift
	}
	out.DstBytes, out.SrcBytes = len(s.Dst), len(s.Src)
	if err := k.byVerb(); err != nil {
		return err
	}
	if k.size > 1 {
		out.Sent, out.Received = int64(k.sent)<<shift, int64(k.received)<<shift
	}
	offset, overlap := elem.Distance(s.Dst[:out.DstBytes], s.Src[:out.SrcBytes])
	out.CopySrc = overlap && offset != k.inPlace<<shift
	if s.Verb.Varying() {
		out.keepBlocks()
	}
	return nil
}

func (k *checker) byVerb() error {
	s, others := k.spec, k.size-1
	isRoot := k.rank == s.Root
	switch s.Verb {
	case Broadcast:
		k.setCount(k.dst)
		if isRoot {
			k.sent = k.dst
		} else {
			k.received = k.dst
		}
		return nil

	case AllReduce:
		k.setCount(k.src)
		k.sent, k.received = k.src, k.src*others
		return k.needDst(1)

	case Scan, ExScan:
		return k.scan()

	case AllGather:
		k.setCount(k.src)
		k.sent, k.received, k.inPlace = k.src, k.src*others, k.rank*k.src
		return k.needDst(k.size)

	case Reduce, Gather:
		k.setCount(k.src)
		if !isRoot {
			k.sent, k.out.DstBytes = k.src, 0
			return nil
		}
		k.received = k.src * others
		if s.Verb == Reduce {
			return k.needDst(1)
		}
		k.inPlace = k.rank * k.src
		return k.needDst(k.size)

	case Scatter:
		k.setCount(k.dst)
		if !isRoot {
			k.received, k.out.SrcBytes = k.dst, 0
			return nil
		}
		k.sent, k.inPlace = k.dst*others, -k.rank*k.dst
		return k.needSrcBlocks()

	case ReduceScatter:
		k.setCount(k.dst)
		k.sent, k.received, k.inPlace = k.dst*others, k.dst*others, -k.rank*k.dst
		return k.needSrcBlocks()

	case AllToAll:
		if k.src%k.size != 0 {
			return fmt.Errorf("src has %d elements, and must have one equal block for each of %d ranks", k.src, k.size)
		}
		block := k.src / k.size
		k.setCount(block)
		k.sent, k.received = block*others, block*others
		return k.needDst(1)

	case Send, Recv:
		return k.message()

	default:
		return k.withBlocks()
	}
}

func (k *checker) scan() error {
	k.setCount(k.src)
	k.received = k.src * k.rank
	if k.rank < k.size-1 {
		k.sent = k.src
	}
	if k.spec.Verb == ExScan && k.rank == 0 {
		k.out.DstBytes = 0
		if k.dst == 0 {
			return nil
		}
	}
	return k.needDst(1)
}

// setCount records a length that all ranks must share.
func (k *checker) setCount(n int) { k.out.Count, k.out.Own = n, n }

// needDst requires dst to be so many times as long as src.
func (k *checker) needDst(times int) error {
	switch {
	case k.dst == times*k.src:
		return nil
	case times == 1:
		return fmt.Errorf("dst has %d elements, and must have the %d of src", k.dst, k.src)
	default:
		return fmt.Errorf("dst has %d elements, and must have %d: the %d of src for each of %d ranks", k.dst, times*k.src, k.src, times)
	}
}

func (k *checker) needSrcBlocks() error {
	if k.src != k.size*k.dst {
		return fmt.Errorf("src has %d elements, and must have %d: the %d of dst for each of %d ranks", k.src, k.size*k.dst, k.dst, k.size)
	}
	return nil
}

func (k *checker) message() error {
	s := k.spec
	k.out.Library, k.out.Encoded, k.out.Count = s.Library, s.Encoded, k.dst
	sends := s.Verb == Send
	role, orAnySource, orAnyTag := "source", ", or AnySource", ", or AnyTag"
	if sends {
		role, orAnySource, orAnyTag = "destination", "", ""
		k.out.Count = k.src
		if s.Root != k.rank {
			k.sent = k.src
		}
	}
	if (s.Root < 0 || s.Root >= k.size) && (sends || s.Root != AnySource) {
		return fmt.Errorf("the %s is rank %d, and must be from 0 to %d%s", role, s.Root, k.size-1, orAnySource)
	}
	if (s.Tag < 0 || s.Tag > MaxTag) && (sends || s.Tag != AnyTag) {
		return fmt.Errorf("the tag is %d, and must be from 0 to %d%s", s.Tag, MaxTag, orAnyTag)
	}
	return nil
}
