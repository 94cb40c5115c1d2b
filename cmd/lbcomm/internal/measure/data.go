package measure

import (
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
)

// period is the length after which inputs repeat: a prime, so that a chunk in
// the wrong place shows.
const period = 251

// input returns element i, below period, of a rank's src.
type input func(rank, i int) float64

// exactInput returns small integers whose reduction by op is exact in any order,
// so that results can be compared bit for bit in every type.
func exactInput(op engine.Op, ranks int) input {
	return func(rank, i int) float64 {
		switch {
		case op == engine.Prod && (rank+i)%ranks >= 3:
			return 1
		case op == engine.Prod:
			return float64(2 + (rank+i/ranks)%3)
		case op == engine.Avg:
			// Neighbouring ranks differ from the mean by opposite amounts.
			offset := (1 + (rank/2+i)%13) * (1 - rank%2*2)
			if rank^1 == ranks {
				offset = 0
			}
			return float64(20 + i%89 + offset)
		}
		return float64(1 + (37*rank+i*(1+rank%5))%113)
	}
}

// reduction is the plain loop over the ranks.
func reduction(op engine.Op, in input, ranks, i int) float64 {
	result := in(0, i)
	for rank := 1; rank < ranks; rank++ {
		switch x := in(rank, i); op {
		case engine.Sum, engine.Avg:
			result += x
		case engine.Prod:
			result *= x
		case engine.Min:
			result = min(result, x)
		case engine.Max:
			result = max(result, x)
		case engine.And:
			result = float64(int(result) & int(x))
		case engine.Or:
			result = float64(int(result) | int(x))
		case engine.Xor:
			result = float64(int(result) ^ int(x))
		}
	}
	if op == engine.Avg {
		result /= float64(ranks)
	}
	return result
}

func cycle[T engine.Number](convert func(float64) T, value func(i int) float64) *[period]T {
	var values [period]T
	for i := range values {
		values[i] = convert(value(i))
	}
	return &values
}

func tile[T engine.Number](s []T, values *[period]T) {
	for run := range slices.Chunk(s, period) {
		copy(run, values[:])
	}
}

// elemType is an element type, and the way into the code that is generic over it.
type elemType struct {
	name    string // as nccl-tests call it
	alias   string // as Go does
	size    int
	integer bool
	open    func(context.Context, *session, trial) (workload, error)
}

var elemTypes = []elemType{
	integerType[int8]("int8", 1), integerType[uint8]("uint8", 1),
	integerType[int32]("int32", 4), integerType[uint32]("uint32", 4),
	integerType[int64]("int64", 8), integerType[uint64]("uint64", 8),
	newType("half", "float16", 2, func(x float64) engine.Float16 { return engine.ToFloat16(float32(x)) }),
	newType("bfloat16", "bf16", 2, func(x float64) engine.BFloat16 { return engine.ToBFloat16(float32(x)) }),
	newType("float", "float32", 4, toFloat32),
	newType("double", "float64", 8, func(x float64) float64 { return x }),
}

func toFloat32(x float64) float32 { return float32(x) }

func integerType[T int8 | uint8 | int32 | uint32 | int64 | uint64](name string, size int) elemType {
	t := newType(name, "", size, func(x float64) T { return T(int64(x)) })
	t.integer = true
	return t
}

func newType[T engine.Number](name, alias string, size int, convert func(float64) T) elemType {
	return elemType{name: name, alias: alias, size: size, open: func(ctx context.Context, s *session, t trial) (workload, error) {
		if t.pattern != nil {
			return t.pattern.open(ctx, s, t)
		}
		if s.Device {
			return newWorkload(ctx, t, deviceMemory[T]{s.comm, s.stream}, convert)
		}
		return newWorkload(ctx, t, hostMemory[T]{s.comm, s.Alloc}, convert)
	}}
}
