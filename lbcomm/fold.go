package lbcomm

import (
	"context"
	"errors"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/codec"
	"github.com/lbcomm/lbcomm/internal/comm"
)

// AllReduceFunc returns the reduction of every rank's v by f, which must leave its arguments
// alone. f must be associative but need not be commutative, since a is always of lower
// ranks than b. All ranks get a copy of one result. The rest is as in [engine.AllReduceFunc].
func AllReduceFunc[V any](ctx context.Context, c *engine.Comm, v V, f func(a, b V) V) (V, error) {
	var result, zero V
	spec := call.Spec{Name: comm.FoldOp}
	if f == nil {
		return zero, (*comm.Comm)(c).Refuse(spec, errors.New("f is nil"))
	}
	err := runEncoded(ctx, c, spec, []V{v}, func(e *encodedCall, forV *codec.Codec[V]) error {
		sent := len(e.out)
		encoding, err := reduceEncoded(e, forV, v, f)
		if err != nil {
			return err
		}
		result, err = decode(e, forV, encoding)
		if err == nil {
			e.count(sent, len(encoding)*(c.Size()-1))
		}
		return err
	})
	if err != nil {
		return zero, err
	}
	return result, nil
}

// reduceEncoded returns the encoding of the reduction of all ranks' acc, which e has encoded.
func reduceEncoded[V any](e *encodedCall, forV *codec.Codec[V], acc V, f func(a, b V) V) ([]byte, error) {
	current := func() (_ []byte, err error) {
		if e.lengths == nil {
			err = encode(e, forV, []V{acc})
		}
		return e.out, err
	}
	forget := func() { e.out, e.lengths = e.out[:0], nil }
	folding := comm.Accumulator{Bytes: current, Add: func(encoding []byte) error {
		next, err := decode(e, forV, encoding)
		if err == nil {
			acc = f(acc, next)
			forget()
		}
		return err
	}}
	if e.fixed {
		folding.Size = e.size
	}
	if err := (*comm.Comm)(e.comm).NewFolder(e.nested).Fold(e.ctx, folding); err != nil {
		return nil, err
	}

	if e.comm.Rank() != 0 {
		forget()
	} else if _, err := current(); err != nil {
		return nil, err
	}
	broadcast := *e
	broadcast.spec.Verb = call.Broadcast
	in, err := broadcast.exchange(1, call.Spec{Verb: call.Broadcast})
	if err != nil {
		return nil, err
	}
	return in[0], nil
}
