package schedule

import "github.com/lbcomm/lbcomm/internal/call"

// A prefix is the ranks from first on, which scan what they hold, as members 0…n−1.
type prefix struct{ first, n, me int }

// scan builds Scan and ExScan. For ExScan every rank hands its input to the next, and
// all but rank 0 then scan those. So rank r gets the bits that Scan gives rank r−1.
func (b *builder) scan() {
	p, in, f := prefix{n: b.t.size, me: b.t.rank}, input, b.leading(b.Count)
	if b.Verb == call.ExScan {
		if p.me+1 < p.n {
			b.send(b.to(p.me+1), input, f)
		}
		if p.me == 0 {
			return
		}
		in = b.frameScratch(plain, f.count)
		b.copy(in, wire(p.me-1, plain), f)
		p = prefix{first: 1, n: p.n - 1, me: p.me - 1}
	}
	b.plan.Folded = p.me + 1
	switch b.method {
	case doubling:
		b.scanDoubling(p, in, f)
	case chain:
		b.scanChain(p, in, f)
	default:
		b.scanGathered(p, in, f)
	}
	if p.me == 0 {
		b.copy(output, in, f)
	}
}

// scanDoubling is Hillis and Steele's scan: before the round of distance d, a member
// holds the reduction of the d members that end with itself.
func (b *builder) scanDoubling(p prefix, in operand, f span) {
	for d := 1; d < p.n; d *= 2 {
		if p.me+d < p.n {
			b.send(b.to(p.first+p.me+d), in, f)
		}
		if p.me < d {
			continue
		}
		lower := wire(p.first+p.me-d, d > 1 && p.me > d)
		if p.me < 2*d {
			in = b.finishScan(lower, in, f, p.me+2*d < p.n)
		} else {
			in = b.extend(lower, in, f)
		}
	}
}

// scanChain passes the running reduction from each member to the next, which is a left fold.
func (b *builder) scanChain(p prefix, in operand, f span) {
	forwards := p.me+1 < p.n
	if p.me > 0 {
		in = b.finishScan(wire(p.first+p.me-1, p.me > 1), in, f, forwards)
	}
	if forwards {
		b.send(b.to(p.first+p.me+1), in, f)
	}
}

// scanGathered collects the inputs of all lower members by doubling, and folds them from the left.
func (b *builder) scanGathered(p prefix, in operand, f span) {
	// run returns the inputs of up to d members that end with last.
	run := func(last, d int) span {
		n := min(d, last+1)
		return span{slot: (last + 1 - n) * f.count, count: n * f.count, left: n * f.count}
	}
	inputs := operand{Ref: b.allocate(plain, (p.me+1)*f.count)}
	of := func(i int) operand { return inputs.skip(i * f.count) }
	b.copy(of(p.me), in, f)
	for d := 1; d < p.n; d *= 2 {
		if p.me+d < p.n {
			b.send(b.to(p.first+p.me+d), inputs, run(p.me, d))
		}
		if p.me >= d {
			b.copy(inputs, wire(p.first+p.me-d, plain), run(p.me-d, d))
		}
	}
	if p.me > 0 {
		b.foldLeft(output, p.me+1, f, of)
	}
}

// extend returns the partial of lower and in.
func (b *builder) extend(lower, in operand, f span) operand {
	sum := in
	if !in.Partial {
		sum = b.frameScratch(partial, f.count)
	}
	b.combine(sum, lower, in, f)
	return sum
}

// finishScan sets the output to the reduction of a frame and in. The output is rounded or
// divided, so if the member forwards the reduction, it also returns it as a partial.
func (b *builder) finishScan(lower, in operand, f span, forwards bool) (sum operand) {
	if forwards {
		held := b.frameScratch(lower.Partial, f.count) // a frame can be read only once
		b.copy(held, lower, f)
		lower, sum = held, b.frameScratch(partial, f.count)
		b.combine(sum, lower, in, f)
	}
	b.combine(output, lower, in, f)
	return sum
}
