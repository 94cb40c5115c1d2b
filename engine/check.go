package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/lbcomm/lbcomm/engine/internal/progress"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

var errNilContext = errors.New("the context is nil")

// A checker validates one call, and works out its signature and payload.
// Lengths are in elements.
type checker struct {
	spec       *call.Spec
	out        *progress.Call
	rank, size int
	dst, src   int

	// What the rules of package stats count.
	sent, received int
	// inPlace is how far after the start of dst src starts, if the call is in place.
	inPlace int
}

// notInPlace is the inPlace of a verb that has no such form.
const notInPlace = math.MinInt / 32

// check fills out from a call, or says what is wrong with it.
func (c *Comm) check(ctx context.Context, s *call.Spec, out *progress.Call) error {
	if err := c.checkBasics(ctx, s, out); err != nil {
		return err
	}
	if s.Verb == call.Barrier {
		return nil
	}
	k := checker{spec: s, out: out, rank: c.group.Rank, size: len(c.group.Members), dst: s.DstLen, src: s.SrcLen}
	if s.Verb == call.Probe {
		return k.message()
	}
	if !s.Type.Valid() {
		return fmt.Errorf("the element type is %v", s.Type)
	}
	shift := bits.TrailingZeros(uint(s.Type.Size()))
	if !s.Device {
		k.dst, k.src = len(s.Dst)>>shift, len(s.Src)>>shift
	}
	out.Dst, out.Src = s.Dst, s.Src
	if err := k.byVerb(); err != nil {
		return err
	}
	if k.size > 1 {
		out.Sent, out.Received = int64(k.sent)<<shift, int64(k.received)<<shift
	}
	if offset, overlap := elem.Distance(out.Dst, out.Src); overlap && offset != k.inPlace<<shift {
		out.Src = bytes.Clone(out.Src)
	}
	return nil
}

// checkBasics covers what does not depend on the verb.
func (c *Comm) checkBasics(ctx context.Context, s *call.Spec, out *progress.Call) error {
	if c.isNil() {
		return errNilComm
	}
	if ctx == nil {
		return errNilContext
	}
	out.Verb, out.Type, out.Op, out.Device, out.Root = s.Verb, s.Type, s.Op, s.Device, s.Root
	out.Shape, out.Name, out.Detail, out.Counted = s.Shape, s.Name, s.Detail, !s.Uncounted
	if size := len(c.group.Members); s.Verb.Rooted() && (s.Root < 0 || s.Root >= size) {
		return fmt.Errorf("the root is %d, and must be from 0 to %d", s.Root, size-1)
	}
	if s.Verb.Reduces() && !s.Type.Allows(s.Op) {
		var allowed []string
		for op := range elem.NumOps {
			if s.Type.Allows(op) {
				allowed = append(allowed, op.String())
			}
		}
		return fmt.Errorf("the operator is %v, and %v allows %s", s.Op, s.Type, strings.Join(allowed, ", "))
	}
	return nil
}

// checkComposed is check for a call whose body moves the data. Only on device
// memory do the verb's rules for lengths apply.
func (c *Comm) checkComposed(ctx context.Context, s *call.Spec, out *progress.Call) error {
	if s.Device {
		return c.check(ctx, s, out)
	}
	return c.checkBasics(ctx, s, out)
}

func (k *checker) byVerb() error {
	s, others := k.spec, k.size-1
	isRoot := k.rank == s.Root
	switch s.Verb {
	case call.Broadcast:
		k.setCount(k.dst)
		if isRoot {
			k.sent = k.dst
		} else {
			k.received = k.dst
		}
		return nil

	case call.AllReduce:
		k.setCount(k.src)
		k.sent, k.received = k.src, k.src*others
		return k.needDst(1)

	case call.AllGather:
		k.setCount(k.src)
		k.sent, k.received, k.inPlace = k.src, k.src*others, k.rank*k.src
		return k.needDst(k.size)

	case call.Reduce, call.Gather:
		if k.setCount(k.src); !isRoot {
			k.sent, k.out.Dst = k.src, nil
			return nil
		}
		if k.received = k.src * others; s.Verb == call.Reduce {
			return k.needDst(1)
		}
		k.inPlace = k.rank * k.src
		return k.needDst(k.size)

	case call.Scatter:
		if k.setCount(k.dst); !isRoot {
			k.received, k.out.Src = k.dst, nil
			return nil
		}
		k.sent, k.inPlace = k.dst*others, -k.rank*k.dst
		return k.needSrcBlocks()

	case call.ReduceScatter:
		k.setCount(k.dst)
		k.sent, k.received, k.inPlace = k.dst*others, k.dst*others, -k.rank*k.dst
		return k.needSrcBlocks()

	case call.AllToAll:
		if k.src%k.size != 0 {
			return fmt.Errorf("src has %d elements, and must have one equal block for each of %d ranks", k.src, k.size)
		}
		block := k.src / k.size
		k.setCount(block)
		k.sent, k.received = block*others, block*others
		return k.needDst(1)

	case call.Send, call.Recv:
		return k.message()

	default:
		return k.withBlocks()
	}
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
	k.out.Tag, k.out.Library, k.out.Count = s.Tag, s.Library, k.dst
	sends := s.Verb == call.Send
	role, orAnySource, orAnyTag := "source", ", or AnySource", ", or AnyTag"
	if sends {
		role, orAnySource, orAnyTag = "destination", "", ""
		if k.out.Count = k.src; s.Root != k.rank {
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
