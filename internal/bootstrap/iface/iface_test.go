package iface

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func addrs(list string) (all []netip.Addr) {
	for text := range strings.FieldsSeq(list) {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

var host = []Interface{
	{"lo", addrs("127.0.0.1 ::1")},
	{"docker0", addrs("172.17.0.1")},
	{"eth1", addrs("192.0.2.7 192.0.2.8 2001:db8::7")},
	{"eth10", addrs("198.51.100.7")},
	{"ib0", addrs("203.0.113.7")},
}

func TestFilter(t *testing.T) {
	for pattern, want := range map[string]string{
		"":            "lo docker0 eth1 eth10 ib0",
		"eth":         "eth1 eth10",
		"eth1":        "eth1 eth10",
		"=eth1":       "eth1",
		"ib, eth10,":  "eth10 ib0",
		"^lo,docker":  "eth1 eth10 ib0",
		"^= eth1, lo": "docker0 eth10 ib0",
	} {
		kept, err := Filter(host, pattern)
		require.NoError(t, err)
		var names []string
		for _, i := range kept {
			names = append(names, i.Name)
		}
		assert.Equal(t, want, strings.Join(names, " "), pattern)
	}
	_, err := Filter(host, "=eth")
	assert.EqualError(t, err, `LBCOMM_IFACE="=eth" matches none of the running interfaces (lo, docker0, eth1, eth10, ib0)`)
}

func TestAdvertise(t *testing.T) {
	for _, c := range []struct{ pattern, proven, want string }{
		{"", "198.51.100.7", "198.51.100.7"},
		{"", "192.0.2.8", "192.0.2.8 2001:db8::7"},
		{"", "2001:db8::7", "2001:db8::7 192.0.2.7"},
		{"", "203.0.113.7 198.51.100.7", "203.0.113.7 198.51.100.7"},
		{"", "172.17.0.1", "172.17.0.1"}, // the other ranks are this host's containers
		{"", "192.0.2.99", "192.0.2.7 2001:db8::7"},
		{"ib", "192.0.2.7", "203.0.113.7"},
	} {
		allowed, err := Filter(host, c.pattern)
		require.NoError(t, err)
		got, err := Advertise(allowed, addrs(c.proven))
		require.NoError(t, err)
		assert.Equal(t, addrs(c.want), got, "%+v", c)
	}
	_, err := Advertise(host[:1], addrs("192.0.2.7"))
	assert.ErrorContains(t, err, "LBCOMM_IFACE")
}

func TestOrder(t *testing.T) {
	for _, c := range []struct{ theirs, mine, first string }{
		{"192.0.2.1 2001:db8::1", "2001:db8::2", "2001:db8::1"},
		{"2001:db8::1 192.0.2.1", "192.0.2.2", "192.0.2.1"},
		{"192.0.2.1 2001:db8::1", "2001:db8::2 198.51.100.2", "192.0.2.1"},
		{"192.0.2.1 203.0.113.1", "203.0.113.2", "203.0.113.1"},
	} {
		got := Order(addrs(c.theirs), addrs(c.mine))
		assert.ElementsMatch(t, addrs(c.theirs), got)
		assert.Equal(t, c.first, got[0].String(), "%+v", c)
	}
}
