package pmi

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// launcher answers as the protocol's specification says, except where changes differ.
// An empty reply is never sent.
func launcher(t *testing.T, changes map[string]string, heard func(line string)) net.Conn {
	replies := map[string]string{
		"initack":        "cmd=initack\ncmd=set size=4\ncmd=set rank=2\ncmd=set debug=0",
		"init":           "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0",
		"get_maxes":      "cmd=maxes kvsname_max=64 keylen_max=64 vallen_max=1024",
		"get_my_kvsname": "cmd=my_kvsname rc=0 kvsname=job7",
		"put":            "cmd=put_result rc=0",
		"barrier_in":     "cmd=barrier_out",
		"get":            "cmd=get_result rc=0 value=YSBi",
		"finalize":       "cmd=finalize_ack",
	}
	for verb, reply := range changes {
		replies[verb] = reply
	}
	mine, theirs := net.Pipe()
	t.Cleanup(func() { mine.Close() })
	go func() {
		for lines := bufio.NewScanner(theirs); lines.Scan(); {
			heard(lines.Text())
			if reply := replies[strings.Fields(lines.Text())[0][len("cmd="):]]; reply != "" {
				fmt.Fprintln(theirs, reply)
			}
		}
	}()
	return mine
}

func broadcast(ctx context.Context, conn net.Conn, rank int, message string) (string, error) {
	s := NewSession(conn)
	if err := s.Init(ctx); err != nil {
		return "", err
	}
	return s.Broadcast(ctx, rank, message)
}

func TestIntroduce(t *testing.T) {
	heard := func(line string) { assert.Equal(t, "cmd=initack pmiid=7", line) }
	rank, size, err := NewSession(launcher(t, nil, heard)).Introduce(testkit.Context(t), 7)
	require.NoError(t, err)
	assert.Equal(t, []int{2, 4}, []int{rank, size})

	beyond := map[string]string{"initack": "cmd=initack\ncmd=set size=2\ncmd=set rank=2\ncmd=set debug=0"}
	_, _, err = NewSession(launcher(t, beyond, heard)).Introduce(testkit.Context(t), 7)
	assert.ErrorContains(t, err, "no valid rank and size")
}

func TestSession(t *testing.T) {
	var lines []string
	got, err := broadcast(testkit.Context(t), launcher(t, nil, func(line string) { lines = append(lines, line) }), 0, "a b")
	require.NoError(t, err)
	assert.Equal(t, "a b", got)
	assert.Equal(t, []string{
		"cmd=init pmi_version=1 pmi_subversion=1", "cmd=get_maxes", "cmd=get_my_kvsname",
		"cmd=put kvsname=job7 key=lbcomm value=YSBi", "cmd=barrier_in", "cmd=get kvsname=job7 key=lbcomm", "cmd=finalize",
	}, lines)
}

func TestRefusalsQuoteNoValue(t *testing.T) {
	for want, changes := range map[string]map[string]string{
		"PMI put got cmd=put_result rc=-1 msg=full": {"put": "cmd=put_result rc=-1 msg=full value=YSBi"},
		"LBCOMM_IFACE": {"get_maxes": "cmd=maxes vallen_max=4"},
	} {
		_, err := broadcast(testkit.Context(t), launcher(t, changes, func(string) {}), 0, "a b")
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "YSBi")
	}
}

func TestBarrierObeysTheContext(t *testing.T) {
	ctx, cancel := context.WithCancel(testkit.Context(t))
	defer cancel()
	conn := launcher(t, map[string]string{"barrier_in": ""}, func(line string) {
		if line == "cmd=barrier_in" {
			cancel()
		}
	})
	_, err := broadcast(ctx, conn, 1, "")
	assert.ErrorContains(t, err, "PMI barrier_in got no reply")
}
