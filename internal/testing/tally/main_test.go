package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const skips = `{"Action":"output","Package":"p","Test":"A","Output":"    a_test.go:3: setting up\n"}
{"Action":"output","Package":"p","Test":"A","Output":"    a_test.go:4: needs a GPU\n"}
{"Action":"skip","Package":"p","Test":"A"}
{"Action":"output","Package":"q","Test":"A","Output":"    b_test.go:9: needs a GPU\n"}
{"Action":"skip","Package":"q","Test":"A"}
{"Action":"skip","Package":"q","Test":"B"}
{"Action":"output","Package":"q","Output":"ok q\n"}
{"Action":"pass","Package":"q"}
`

const pass = `{"Action":"output","Package":"p","Test":"C","Output":"chatter\n"}
{"Action":"pass","Package":"p","Test":"C"}
`

func TestSkipsAreCountedByReason(t *testing.T) {
	var out strings.Builder
	assert.NoError(t, tally(&out, strings.NewReader(skips+pass)))
	assert.Equal(t, "ok q\n    2 skipped: needs a GPU\n    1 skipped: no reason given\n1 passed, 0 failed, 3 skipped\n", out.String())
}

func TestNothingDoneIsAFailure(t *testing.T) {
	for _, input := range []string{"", skips, "not JSON"} {
		assert.Error(t, tally(new(strings.Builder), strings.NewReader(input)))
	}
}

func TestFailuresAndCrashesShowTheirOutput(t *testing.T) {
	var out strings.Builder
	assert.Error(t, tally(&out, strings.NewReader(pass+`{"Action":"output","Package":"p","Test":"D","Output":"wrong\n"}
{"Action":"fail","Package":"p","Test":"D"}
{"Action":"output","Package":"p","Test":"E","Output":"panic\n"}`)))
	assert.Equal(t, "wrong\npanic\n1 passed, 1 failed, 0 skipped\n", out.String())
}
