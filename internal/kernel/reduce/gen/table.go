package main

import . "github.com/mmcloughlin/avo/build"

// elementType lists the vector loops of one elem.Type. Integer averages have
// none, because AVX2 cannot divide integers.
type elementType struct {
	name string
	ops  []operator
}

// Kernels that several types share.
var (
	sumInt8  = kernel{"sumInt8", native, instruction(VPADDB)}
	sumInt16 = kernel{"sumInt16", native, instruction(VPADDW)}
	sumInt32 = kernel{"sumInt32", native, instruction(VPADDD)}
	sumInt64 = kernel{"sumInt64", native, instruction(VPADDQ)}

	prodInt8  = kernel{"prodInt8", native, multiplyBytes}
	prodInt16 = kernel{"prodInt16", native, instruction(VPMULLW)}
	prodInt32 = kernel{"prodInt32", native, instruction(VPMULLD)}
	prodInt64 = kernel{"prodInt64", native, multiplyQuads}
)

var types = []elementType{
	integerType("Int8", sumInt8, prodInt8, instruction(VPMINSB), instruction(VPMAXSB)),
	integerType("Int16", sumInt16, prodInt16, instruction(VPMINSW), instruction(VPMAXSW)),
	integerType("Int32", sumInt32, prodInt32, instruction(VPMINSD), instruction(VPMAXSD)),
	integerType("Int64", sumInt64, prodInt64, smaller(greaterSigned), larger(greaterSigned)),
	integerType("Uint8", sumInt8, prodInt8, instruction(VPMINUB), instruction(VPMAXUB)),
	integerType("Uint16", sumInt16, prodInt16, instruction(VPMINUW), instruction(VPMAXUW)),
	integerType("Uint32", sumInt32, prodInt32, instruction(VPMINUD), instruction(VPMAXUD)),
	integerType("Uint64", sumInt64, prodInt64, smaller(greaterUnsigned), larger(greaterUnsigned)),
	floatType("Float16", float16, single),
	floatType("BFloat16", bfloat16, single),
	floatType("Float32", native, single),
	floatType("Float64", native, double),
	complexType("Complex64", "Float32", single, multiplyComplex64),
	complexType("Complex128", "Float64", double, multiplyComplex128),
}

func integerType(name string, sum, prod kernel, minimum, maximum arithmetic) elementType {
	return elementType{name, []operator{
		{name: "Sum", kernel: sum},
		{name: "Prod", kernel: prod},
		{name: "Min", kernel: kernel{"min" + name, native, minimum}},
		{name: "Max", kernel: kernel{"max" + name, native, maximum}},
		{name: "And", kernel: kernel{"andBits", native, instruction(VPAND)}},
		{name: "Or", kernel: kernel{"orBits", native, instruction(VPOR)}},
		{name: "Xor", kernel: kernel{"xorBits", native, instruction(VPXOR)}},
	}}
}

func floatType(name string, stored encoding, p *precision) elementType {
	sum := kernel{"sum" + name, stored, instruction(p.add)}
	return elementType{name, []operator{
		{name: "Sum", kernel: sum, widens: stored.widens},
		{name: "Prod", kernel: kernel{"prod" + name, stored, instruction(p.mul)}, widens: stored.widens},
		{name: "Min", kernel: kernel{"min" + name, stored, p.minimum}},
		{name: "Max", kernel: kernel{"max" + name, stored, p.maximum}},
		{name: "Avg", kernel: sum, widens: stored.widens, average: p},
	}}
}

func complexType(name, part string, p *precision, multiply arithmetic) elementType {
	sum := kernel{"sum" + part, native, instruction(p.add)}
	return elementType{name, []operator{
		{name: "Sum", kernel: sum},
		{name: "Prod", kernel: kernel{"prod" + name, native, multiply}},
		{name: "Avg", kernel: sum, average: p},
	}}
}
