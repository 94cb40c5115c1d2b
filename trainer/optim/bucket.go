package optim

import (
	"context"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/comm"
	"github.com/lbcomm/lbcomm/internal/device"
	"github.com/lbcomm/lbcomm/internal/elem"
)

// The most bytes of small parameters that travel together. A parameter of a quarter of that
// travels alone, in its own memory. Beside a copy, a call costs far more on a device.
const hostBucketBytes, deviceBucketBytes = 1 << 20, 16 << 20

// A bucket is the parameters that travel in one collective of the data-parallel ranks,
// end to end. If the state is sharded, each rank updates an equal span of each bucket.
type bucket[F float] struct {
	params []*parameter[F]
	len    int   // in elements
	own    span  // the elements that this rank updates
	counts []int // of each rank's; nil if they are equal

	replicated bool // other data-parallel groups hold copies of some of its elements
}

// fuse fills buckets. The result depends on shapes alone, so data-parallel ranks get the same.
func fuse[F float](params []*parameter[F], space device.Space) (buckets []*bucket[F]) {
	limit := deviceBucketBytes
	if space == device.Host {
		limit = hostBucketBytes
	}
	limit /= elem.TypeOf[F]().Size()
	var fused *bucket[F]
	for _, p := range params {
		n, b := p.whole().len(), fused
		switch {
		case n == 0:
			continue
		case n >= limit/4:
			b = new(bucket[F])
		case fused == nil || fused.len+n > limit:
			b = new(bucket[F])
			fused = b
		}
		if b.len == 0 {
			buckets = append(buckets, b)
		}
		p.offset = b.len
		b.params, b.len = append(b.params, p), b.len+n
		b.replicated = b.replicated || p.copies.groups > 1
	}
	return buckets
}

// deal makes one of so many shards of the bucket this rank's own.
func (b *bucket[F]) deal(shard, shards int) {
	each, extra := b.len/shards, b.len%shards
	start := func(shard int) int { return shard*each + min(shard, extra) }
	b.own = span{start(shard), start(shard + 1)}
	for i := 0; extra > 0 && i < shards; i++ {
		b.counts = append(b.counts, start(i+1)-start(i))
	}
	for _, p := range b.params {
		within := func(i int) int { return min(max(i-p.offset, 0), p.whole().hi) }
		p.own = span{within(b.own.lo), within(b.own.hi)}
	}
}

// call returns an AllReduce, ReduceScatter or AllGather of the bucket, which lies in memory.
func (b *bucket[F]) call(space device.Space, verb call.Verb, memory device.Memory) device.Call {
	spec := call.Spec{Verb: verb, Type: elem.TypeOf[F]()}
	own := memory.Slice(b.own.lo*spec.Type.Size(), b.own.len()*spec.Type.Size())
	if verb == call.AllGather {
		if b.counts != nil {
			spec.Verb, spec.Recv.Counts = call.AllGatherV, b.counts
		}
		return device.NewCall(space, spec, memory, own)
	}
	if b.counts != nil {
		spec.Verb, spec.Send.Counts = call.ReduceScatterV, b.counts
	}
	spec.Op = elem.Avg
	return device.NewCall(space, spec, own, memory)
}

// A transfer is a collective on every bucket.
type transfer[F float] struct {
	verb           call.Verb
	view           func(*parameter[F]) device.View // the matrix that travels
	sent, received func(*parameter[F]) span
	weight         float64 // multiplies what is sent, which is not read if that is 0
}

func (p *parameter[F]) valueView() device.View { return p.value }
func (p *parameter[F]) gradView() device.View  { return p.grad }
func (p *parameter[F]) owned() span            { return p.own }

// averageGradients leaves the weighted mean in the elements that this rank updates.
func (o *Optimizer[F]) averageGradients(ctx context.Context, weight float64) error {
	verb := call.AllReduce
	if o.sharded {
		verb = call.ReduceScatter
	}
	return o.run(ctx, transfer[F]{verb, (*parameter[F]).gradView, (*parameter[F]).whole, (*parameter[F]).owned, weight})
}

// gatherValues gives each rank the elements that the others have updated.
func (o *Optimizer[F]) gatherValues(ctx context.Context) error {
	return o.run(ctx, transfer[F]{call.AllGather, (*parameter[F]).valueView, (*parameter[F]).owned, (*parameter[F]).whole, 1})
}

// run takes the buckets in turn, so that those that must be packed can share one temporary.
func (o *Optimizer[F]) run(ctx context.Context, t transfer[F]) (err error) {
	inPlace := func(b *bucket[F]) bool { return len(b.params) == 1 && t.view(b.params[0]).Contiguous() }
	size, longest := elem.TypeOf[F]().Size(), 0
	for _, b := range o.buckets {
		if !inPlace(b) {
			longest = max(longest, b.len)
		}
	}
	room, err := device.Alloc(o.space, longest*size)
	if err != nil {
		return err
	}
	defer device.Free(o.space, room, &err)

	for _, b := range o.buckets {
		if inPlace(b) {
			err = o.runInPlace(ctx, t, b)
		} else {
			err = o.runPacked(ctx, t, b, room.Slice(0, b.len*size))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *Optimizer[F]) runInPlace(ctx context.Context, t transfer[F], b *bucket[F]) error {
	v := []device.View{t.view(b.params[0])}
	if t.weight != 1 {
		if err := o.space.ScaleAll(v, t.weight, v); err != nil {
			return err
		}
	}
	return o.communicate(ctx, t.verb, b, v[0].Memory)
}

func (o *Optimizer[F]) runPacked(ctx context.Context, t transfer[F], b *bucket[F], memory device.Memory) error {
	var apart, packed []device.View
	list := func(elements func(*parameter[F]) span) {
		apart, packed = apart[:0], packed[:0]
		for _, p := range b.params {
			for r := range elements(p).rectangles(p.cols) {
				apart, packed = append(apart, r.of(t.view(p))), append(packed, r.packedIn(memory, p.value, p.offset))
			}
		}
	}
	list(t.sent)
	if err := o.space.ScaleAll(packed, t.weight, apart); err != nil {
		return err
	}
	if err := o.communicate(ctx, t.verb, b, memory); err != nil {
		return err
	}
	list(t.received)
	return o.space.ScaleAll(apart, 1, packed)
}

func (o *Optimizer[F]) communicate(ctx context.Context, verb call.Verb, b *bucket[F], memory device.Memory) error {
	c := o.data
	if b.replicated && verb != call.AllGather {
		c = o.ordered
	}
	return o.space.Run(ctx, (*comm.Comm)(c), b.call(o.space, verb, memory), nil)
}
