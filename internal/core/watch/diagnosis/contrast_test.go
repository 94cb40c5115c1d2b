package diagnosis

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

func TestDetailExplainsWhyOneNameHasTwoVerbs(t *testing.T) {
	gather := call.Signature{Verb: call.AllGatherV, Name: "redistribute", Detail: "to [*,*]"}
	exchange := call.Signature{Verb: call.AllToAllV, Name: "redistribute", Detail: "to [VC,*]"}
	assert.Equal(t, "passed to [*,*]", contrast(&gather, &exchange, true))
}

func TestAValueAgainstANumber(t *testing.T) {
	value := call.Signature{Verb: call.AllGather, Detail: "string"}
	number := call.Signature{Verb: call.AllGather, Type: elem.Int64, Count: 1}
	assert.Equal(t, "passed string", contrast(&value, &number, true))
	assert.Equal(t, "passed 1 int64", contrast(&number, &value, false))
}
