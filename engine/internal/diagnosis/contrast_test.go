package diagnosis

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/elem"
)

func TestDetailExplainsWhyOneNameHasTwoVerbs(t *testing.T) {
	gather := Signature{Verb: call.AllGatherV, Name: "redistribute", Detail: "to [*,*]"}
	exchange := Signature{Verb: call.AllToAllV, Name: "redistribute", Detail: "to [VC,*]"}
	assert.Equal(t, "passed to [*,*]", gather.contrast(&exchange, true))
}

func TestAValueAgainstANumber(t *testing.T) {
	value := Signature{Verb: call.AllGather, Detail: "string"}
	number := Signature{Verb: call.AllGather, Type: elem.Int64, Count: 1}
	assert.Equal(t, "passed string", value.contrast(&number, true))
	assert.Equal(t, "passed 1 int64", number.contrast(&value, false))
}
