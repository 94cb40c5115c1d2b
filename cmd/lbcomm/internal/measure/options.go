package measure

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/internal/bytesize"
)

// Limits that keep a typing error from running for days.
const (
	maxSize  = min(1<<36, 1<<(strconv.IntSize-2))
	maxSizes = 1 << 16
)

// Options is the command line of `lbcomm bench`, whose help describes each field.
// Unset stands for the method's own default.
type Options struct {
	Verbs  []string
	Method string

	Sizes          bytesize.List
	Min, Max, Step bytesize.Size
	Factor         int

	Type, Op, Root string

	Iters, Warmup, Aggregate, Checks, Average int
	Blocking                                  bool

	InPlace, Full bool
	CSV           bool
	JSONFile      string

	Alloc, Device bool
}

// Unset is the value of Min, Max, Iters or Warmup that the user did not give.
const Unset = math.MinInt

// Benchmark is valid options.
type Benchmark struct {
	Options
	method method
	verbs  []verb
	types  []elemType
	ops    []engine.Op
	root   int // or everyRoot

	sizesGiven bool // if not, each pattern has its own
}

const everyRoot = -1

var ops = []engine.Op{engine.Sum, engine.Prod, engine.Min, engine.Max, engine.Avg, engine.And, engine.Or, engine.Xor}

func opName(op engine.Op) string { return strings.ToLower(op.String()) }

func verbNames(v verb) []string     { return []string{v.name, v.alias} }
func typeNames(t elemType) []string { return []string{t.name, t.alias} }
func opNames(op engine.Op) []string { return []string{opName(op)} }
func methodNames(m method) []string { return []string{m.name} }

// Choices returns what may be given for the operation or pattern, the method, the type and the operator.
func Choices() (verb, pattern, method, elem, op []string) {
	return listed(verbs, verbNames), listed(patterns, verbNames), listed(methods, methodNames), listed(elemTypes, typeNames), listed(ops, opNames)
}

func listed[T any](table []T, names func(T) []string) (list []string) {
	for _, entry := range table {
		list = append(list, names(entry)[0])
	}
	return list
}

// choose returns the entries of table that text names: a list with commas, or "all".
// The extra entries are chosen only by name.
// Letter case and punctuation are ignored, so all_reduce is allreduce.
func choose[T any](what, text string, table []T, names func(T) []string, extra ...T) (chosen []T, err error) {
	known := slices.Concat(table, extra)
	fold := strings.NewReplacer("_", "", "-", "", " ", "").Replace
	for word := range strings.SplitSeq(text, ",") {
		if strings.EqualFold(fold(word), "all") {
			return table, nil
		}
		i := slices.IndexFunc(known, func(entry T) bool {
			return slices.ContainsFunc(names(entry), func(name string) bool {
				return name != "" && strings.EqualFold(fold(name), fold(word))
			})
		})
		if i < 0 {
			return nil, fmt.Errorf("%s %q: want one of %s", what, word, strings.Join(listed(known, names), ", "))
		}
		chosen = append(chosen, known[i])
	}
	return chosen, nil
}

// New checks all that does not depend on the number of ranks.
func New(o Options) (*Benchmark, error) {
	b := &Benchmark{Options: o, root: everyRoot, sizesGiven: len(o.Sizes) > 0 || o.Min != Unset || o.Max != Unset}
	chosen, methodErr := choose("--method", o.Method, methods, methodNames)
	var verbErr, typeErr, opErr, rootErr error
	b.verbs, verbErr = choose("operation", strings.Join(o.Verbs, ","), verbs, verbNames, patterns...)
	b.types, typeErr = choose("--datatype", o.Type, elemTypes, typeNames)
	b.ops, opErr = choose("--op", o.Op, ops, opNames)
	if !strings.EqualFold(o.Root, "all") {
		b.root, rootErr = strconv.Atoi(o.Root)
		if rootErr != nil || b.root < 0 {
			rootErr = fmt.Errorf("--root %q: want a rank, or all", o.Root)
		}
	}
	if err := cmp.Or(verbErr, methodErr, typeErr, opErr, rootErr); err != nil {
		return nil, err
	}
	if len(chosen) != 1 {
		return nil, fmt.Errorf("--method %q: want only one", o.Method)
	}
	b.method = chosen[0]
	if err := cmp.Or(b.checkCounts(), b.checkCombination(), b.listSizes()); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Benchmark) checkCounts() error {
	switch {
	case b.Iters < 1 && b.Iters != Unset:
		return fmt.Errorf("--iters %d: want at least 1", b.Iters)
	case b.Warmup < 0 && b.Warmup != Unset:
		return fmt.Errorf("--warmup-iters %d: want at least 0", b.Warmup)
	case b.Aggregate < 1:
		return fmt.Errorf("--agg-iters %d: want at least 1", b.Aggregate)
	case b.Checks < 0:
		return fmt.Errorf("--check %d: want at least 0", b.Checks)
	case b.Average < 0 || b.Average > 3:
		return fmt.Errorf("--average %d: want 0 (rank 0), 1 (mean), 2 (least) or 3 (most)", b.Average)
	}
	return nil
}

func defined(op engine.Op, t elemType) bool {
	return t.integer || op != engine.And && op != engine.Or && op != engine.Xor
}

func (b *Benchmark) checkCombination() error {
	sumsFloats := len(b.types) == 1 && b.types[0].name == "float" && len(b.ops) == 1 && b.ops[0] == engine.Sum
	for _, v := range b.verbs {
		if v.pattern != nil && (b.Device || !sumsFloats) {
			return fmt.Errorf("the pattern %s wants sum and float, in host memory", v.name)
		}
	}
	switch {
	case b.Alloc && b.Device:
		return errors.New("--alloc is host memory and -g 1 is device memory: want one of them")
	case !slices.ContainsFunc(b.types, func(t elemType) bool {
		return slices.ContainsFunc(b.ops, func(op engine.Op) bool { return defined(op, t) })
	}):
		return fmt.Errorf("--op %s with --datatype %s: and, or and xor want an integer type", b.Op, b.Type)
	case b.method.name == "peers" && !sumsFloats:
		return fmt.Errorf("--op %s with --datatype %s: --method peers wants sum and float", b.Op, b.Type)
	}
	return nil
}

// listSizes fills in Sizes from the range, unless the user listed them.
func (b *Benchmark) listSizes() error {
	least, most := b.Min, b.Max
	if most == Unset {
		most = max(least, b.method.maxSize)
	}
	if least == Unset {
		least = min(most, 8)
	}
	factor := bytesize.Size(b.Factor)
	switch {
	case len(b.Sizes) > 0:
	case least > most:
		return fmt.Errorf("-b %v is more than -e %v", least, most)
	case factor < 0 || factor > 1024 || factor == 1 && b.Step == 0:
		return fmt.Errorf("-f %d: want 2 to 1024, or a step from -i", b.Factor)
	default:
		for size := least; size <= most && len(b.Sizes) <= maxSizes; {
			b.Sizes = append(b.Sizes, size)
			if b.Step > 0 && factor <= 1 {
				size += b.Step
			} else {
				size = max(1, min(size, maxSize+1)*cmp.Or(factor, 2))
			}
		}
	}
	if largest := slices.Max(b.Sizes); largest > maxSize {
		return fmt.Errorf("size %v: want at most %v", largest, bytesize.Size(maxSize))
	}
	if len(b.Sizes) > maxSizes {
		return fmt.Errorf("too many sizes: want at most %d", maxSizes)
	}
	return nil
}

// Fits returns an error unless the benchmark can run on this many ranks.
func (b *Benchmark) Fits(ranks int) error {
	if b.root >= ranks {
		return fmt.Errorf("--root %d: want 0 to %d", b.root, ranks-1)
	}
	for _, v := range b.verbs {
		if v.pair && ranks < 2 {
			return fmt.Errorf("%s wants at least 2 ranks: pass -n 2", v.name)
		}
	}
	return nil
}
