package diagnosis

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/lbcomm/lbcomm/internal/call"
)

func TestDetailExplainsWhyOneNameHasTwoVerbs(t *testing.T) {
	gather := Signature{Verb: call.AllGatherV, Name: "redistribute", Detail: "to [*,*]"}
	exchange := Signature{Verb: call.AllToAllV, Name: "redistribute", Detail: "to [VC,*]"}
	assert.Equal(t, "passed to [*,*]", gather.contrast(&exchange, true))
}
