package call

import (
	"cmp"
	"fmt"
	"slices"
)

// A placement sums up valid Blocks.
type placement struct {
	total          int
	own, ownOffset int // this rank's block
}

// withBlocks is byVerb for the V forms.
func (k *checker) withBlocks() error {
	s, out := k.spec, k.out
	isRoot := k.rank == s.Root
	switch s.Verb {
	case GatherV, AllGatherV:
		out.Own, k.sent = k.src, k.src
		if s.Verb == GatherV && !isRoot {
			out.DstBytes = 0
			return nil
		}
		recv, err := k.receiveBlocks()
		k.received, k.inPlace = recv.total-recv.own, recv.ownOffset
		if s.Verb == GatherV {
			k.sent = 0
		} else {
			k.shareCounts(s.Recv.Counts, recv.total)
		}
		return cmp.Or(err, ownBlock("src", k.src, recv.own))

	case ScatterV, ReduceScatterV:
		out.Own, k.received = k.dst, k.dst
		if s.Verb == ScatterV && !isRoot {
			out.SrcBytes = 0
			return nil
		}
		send, err := k.sendBlocks()
		k.sent, k.received, k.inPlace = send.total-send.own, 0, -send.ownOffset
		if s.Verb == ReduceScatterV {
			k.received = send.own * (k.size - 1)
			k.shareCounts(s.Send.Counts, send.total)
		}
		return cmp.Or(err, ownBlock("dst", k.dst, send.own))

	default:
		send, sendErr := k.sendBlocks()
		recv, recvErr := k.receiveBlocks()
		k.sent, k.received, k.inPlace = send.total-send.own, recv.total-recv.own, notInPlace
		out.Sparse, out.Unchecked = s.Sparse, s.Unchecked
		return cmp.Or(sendErr, recvErr, ownBlock("the block that it sends to itself", send.own, recv.own))
	}
}

func ownBlock(what string, has, want int) error {
	if has != want {
		return fmt.Errorf("%s has %d elements, and must have the %d that the counts give this rank", what, has, want)
	}
	return nil
}

// shareCounts makes counts part of the signature.
func (k *checker) shareCounts(counts []int, total int) {
	k.out.Count = total
	for _, count := range counts {
		k.out.Blocks = Mix(k.out.Blocks, uint64(count))
	}
}

func (k *checker) sendBlocks() (placement, error) {
	k.out.Send = k.spec.Send
	return k.place(k.spec.Send, "send", "src", k.src)
}

func (k *checker) receiveBlocks() (placement, error) {
	k.out.Recv = k.spec.Recv
	p, err := k.place(k.spec.Recv, "receive", "dst", k.dst)
	if err == nil {
		err = checkDisjoint(k.spec.Recv)
	}
	return p, err
}

// place checks that b has a block for each rank, inside a buffer of that length.
func (k *checker) place(b Blocks, role, buffer string, length int) (p placement, _ error) {
	if len(b.Counts) != k.size {
		return p, fmt.Errorf("there are %d %s counts, and must be one for each of %d ranks", len(b.Counts), role, k.size)
	}
	if b.Offsets != nil && len(b.Offsets) != k.size {
		return p, fmt.Errorf("there are %d %s offsets, and must be one for each of %d ranks, or nil", len(b.Offsets), role, k.size)
	}
	for rank, count := range b.Counts {
		offset := p.total
		if b.Offsets != nil {
			offset = b.Offsets[rank]
		}
		if count < 0 || offset < 0 || count > length-offset {
			return p, fmt.Errorf("the %s block of rank %d is %d elements at offset %d, and must lie within the %d of %s",
				role, rank, count, offset, length, buffer)
		}
		p.total += count
		if rank == k.rank {
			p.own, p.ownOffset = count, offset
		}
	}
	return p, nil
}

func checkDisjoint(b Blocks) error {
	var room [64]int // spares a small communicator the allocation
	ranks := room[:0]
	end, ascending := 0, true
	for rank, offset := range b.Offsets {
		if b.Counts[rank] > 0 {
			end, ascending = offset+b.Counts[rank], ascending && offset >= end
		}
	}
	if ascending {
		return nil
	}
	for rank, count := range b.Counts {
		if count > 0 {
			ranks = append(ranks, rank)
		}
	}
	slices.SortFunc(ranks, func(x, y int) int { return b.Offsets[x] - b.Offsets[y] })
	for i, next := range ranks[1:] {
		if rank := ranks[i]; b.Offsets[rank]+b.Counts[rank] > b.Offsets[next] {
			return fmt.Errorf("the receive blocks of rank %d (%d elements at %d) and rank %d (%d at %d) overlap, and must not",
				rank, b.Counts[rank], b.Offsets[rank], next, b.Counts[next], b.Offsets[next])
		}
	}
	return nil
}

// keepBlocks replaces the caller's blocks, which a request may outlive, by copies.
func (v *Valid) keepBlocks() {
	v.blocks = slices.Grow(v.blocks, 2*(len(v.Send.Counts)+len(v.Recv.Counts)))
	v.Send, v.Recv = copyBlocks(&v.blocks, v.Send), copyBlocks(&v.blocks, v.Recv)
}

// copyBlocks appends b to room, and returns the copy, which always has offsets.
func copyBlocks(room *[]int, b Blocks) Blocks {
	n := len(b.Counts)
	if n == 0 {
		return Blocks{}
	}
	start := len(*room)
	*room = append(append(*room, b.Counts...), b.Offsets...)
	if b.Offsets == nil {
		offset := 0
		for _, count := range b.Counts {
			*room, offset = append(*room, offset), offset+count
		}
	}
	return Blocks{Counts: (*room)[start:][:n], Offsets: (*room)[start+n:][:n]}
}
