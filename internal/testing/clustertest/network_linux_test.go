package clustertest

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// Each host has a decoy bridge, and resolves its own name to loopback.
func TestSharedMemoryInsideAndTCPBetween(t *testing.T) {
	c := newCluster(t, "a", "b")
	for _, variables := range []string{
		"LBCOMM_ADDR=a:7000",
		"LBCOMM_ADDR=198.51.100.1:7000 LBCOMM_TLS=on",
		"LBCOMM_ADDR=[2001:db8::1]:7000",
		"LBCOMM_ADDR=file:meet",
	} {
		c.ran("a b a b", c.byHand("a b a b", variables, "check")...)
	}
}

// Containers may share a host's identity and nothing else.
func TestOneNodeThatCannotShareMemoryFallsBackToTCP(t *testing.T) {
	c := newCluster(t, "a", "b")
	for rank, p := range c.byHand("a b", "LBCOMM_ADDR=a:7000 LBCOMM_HOST_ID=same", "check") {
		output := p.succeeds()
		assert.Contains(t, output, reports("a", "b")[rank])
		assert.Contains(t, output, "out of reach of shared memory")
	}
}

func TestLauncherOnEachHost(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.build("cmd/lbcomm")
	const run = "./lbcomm run -n 2 --nodes 2 --node-rank %d --addr a:7000 $RANK_PROGRAM check"
	c.ran("a a b b", c.on("b", fmt.Sprintf(run, 1)), c.on("a", fmt.Sprintf(run, 0)))
}

func TestTrainingOnTwoHosts(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	c := newCluster(t, "a", "b")
	c.build("cmd/lbcomm")
	c.build("examples/train")
	const run = "./lbcomm run -n 2 --nodes 2 --node-rank %d --addr a:7000 ./train"
	first, second := c.on("a", fmt.Sprintf(run, 0)), c.on("b", fmt.Sprintf(run, 1))
	second.succeeds()
	match := regexp.MustCompile(`test accuracy (0\.\d+)\n$`).FindStringSubmatch(first.succeeds())
	require.NotNil(t, match, first)
	accuracy, err := strconv.ParseFloat(match[1], 64)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, accuracy, 0.78)
}

func TestOneMachineListensOnlyOnLoopback(t *testing.T) {
	c := newCluster(t, "a")
	const variables, exposed = "LBCOMM_ADDR=file:meet LBCOMM_LOG=debug", "ss -Hltn 'not src 127.0.0.0/8'"
	first := c.rank("a", 0, 2, variables, "loop")
	first.prints("registered")
	assert.Empty(t, c.on("a", exposed).succeeds())
	c.rank("a", 1, 2, variables, "loop").prints("looping")
	assert.Empty(t, c.on("a", exposed).succeeds())
	assert.NotEmpty(t, c.on("a", "ss -Hltn").succeeds())
}

func TestHostsOfDifferentAddressFamilies(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.must("ip -n b address del 198.51.100.2/24 dev eth0")
	// Rank 2 reaches the rendezvous by IPv4, and rank 1 by IPv6, which is all it has.
	c.ran("a b c", c.rank("a", 0, 3, "LBCOMM_ADDR=a:7000", "check"),
		c.rank("b", 1, 3, "LBCOMM_ADDR=[2001:db8::1]:7000", "check"), c.rank("c", 2, 3, "LBCOMM_ADDR=a:7000", "check"))

	c.on("c", "echo 1 >/proc/sys/net/ipv6/conf/all/disable_ipv6").succeeds()
	c.ran("a c", c.byHand("a c", "LBCOMM_ADDR=file:meet", "check")...)
}

func TestIfaceMovesTrafficToAnotherNetwork(t *testing.T) {
	c := newCluster(t, "a", "b")
	c.must(`ip -n a link add ib0 up type veth peer name ib0 netns b; ip -n b link set ib0 up
		ip -n a address add 203.0.113.1/24 dev ib0; ip -n b address add 203.0.113.2/24 dev ib0
		for host in a b; do until ip -n $host link show ib0 | grep -q 'state UP'; do sleep 0.02; done; done`)
	for _, p := range c.byHand("a b", "LBCOMM_ADDR=a:7000 LBCOMM_IFACE=ib", "loop") {
		p.prints("looping")
	}
	connections := c.on("b", "ss -Htn state established").succeeds()
	assert.Contains(t, connections, "203.0.113.1")
	assert.NotContains(t, connections, "198.51.100.1")
}

func TestLoopbackIsNotOfferedToOtherHosts(t *testing.T) {
	c := newCluster(t, "a", "b")
	for _, p := range []*process{
		c.rank("a", 0, 2, "LBCOMM_ADDR=a:7000", "check"), c.rank("b", 1, 2, "LBCOMM_ADDR=a:7000 LBCOMM_IFACE=lo", "check"),
	} {
		assert.Regexp(t, `blames \[1\]\n.*set LBCOMM_IFACE`, p.fails())
	}
	assert.Contains(t, c.rank("b", 1, 2, "LBCOMM_ADDR=127.0.1.1:7000 LBCOMM_TIMEOUT=0.1", "check").fails(), "set LBCOMM_ADDR")
}

func TestPortRangePassesAFirewall(t *testing.T) {
	needs(t, "nft")
	c := newCluster(t, "a", "b")
	for _, host := range []string{"a", "b"} {
		c.on(host, `nft 'add table inet f; add chain inet f in { type filter hook input priority 0; };
			add rule inet f in tcp flags == syn tcp dport != 5000-5002 drop'`).succeeds()
	}
	for _, addr := range []string{"a:5001", "file:meet"} {
		c.ran("a a b b", c.byHand("a a b b", "LBCOMM_PORTS=5000-5002 LBCOMM_ADDR="+addr, "check")...)
	}
}

func TestNameThatResolvesLate(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	c := newCluster(t, "a", "b")
	job := c.byHand("a b", "LBCOMM_ADDR=master.job:7000 LBCOMM_LOG=debug", "check")
	job[1].prints("lookup master.job")
	c.must("echo 198.51.100.1 master.job >>hosts.b")
	for rank, p := range job {
		assert.Contains(t, p.succeeds(), reports("a", "b")[rank])
	}
}

func TestFileLeftByAKilledJobOnAnotherHost(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.on("c", `LBCOMM_RANK=0 LBCOMM_SIZE=2 LBCOMM_ADDR=file:meet $RANK_PROGRAM check &
		until [ -s meet ]; do sleep 0.01; done; kill -9 $!`).succeeds()
	early := c.rank("b", 1, 2, "LBCOMM_ADDR=file:meet", "check")
	c.must("until grep -q '!' meet; do sleep 0.01; done") // it has taken the file for a live one
	c.ran("a b", early, c.rank("a", 0, 2, "LBCOMM_ADDR=file:meet", "check"))
}

func TestDelayedLink(t *testing.T) {
	needs(t, "vde_switch", "wirefilter")
	c := newCluster(t, "a", "b")
	c.must(`ip link add detour up type bridge; ip link set to-b master detour
		for tap in near far; do ip tuntap add $tap mode tap; done
		ip link set near up master detour; ip link set far up master switch
		vde_switch --daemon --hub --tap near --sock /run/hub </dev/null >hub.log 2>&1
		setsid -f sh -c 'sleep infinity | wirefilter -v /run/hub:tap://far -d 20+5' </dev/null >filter.log 2>&1
		until [ $(bridge link | grep -Ec '(near|far).*forwarding') = 2 ]; do sleep 0.02; done`)
	c.ran("a a b b", c.byHand("a a b b", "LBCOMM_ADDR=a:7000", "check")...)
}

func TestCutLinkEndsInATimeoutThatNamesTheOtherSide(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	c := newCluster(t, "a", "b")
	job := c.byHand("a b", "LBCOMM_ADDR=a:7000 LBCOMM_TIMEOUT=4", "loop")
	for _, p := range job {
		p.prints("looping")
	}
	c.must("ip link set to-b nomaster") // packets vanish, and both hosts keep their carrier
	for rank, p := range job {
		output := p.fails()
		assert.Contains(t, output, fmt.Sprintf("blames [%d]", 1-rank))
		assert.Contains(t, output, "timed out")
		assert.Contains(t, output, "not responding")
	}
}

// forgetful has a host drop the packets of connections that have been idle for 3 s.
const forgetful = `nft 'add table inet f; add chain inet f in { type filter hook input priority 0; };
		add rule inet f in iif eth0 meta l4proto tcp ct state invalid drop' &&
	cd /proc/sys/net/netfilter && echo 0 >nf_conntrack_tcp_loose && echo 3 >nf_conntrack_tcp_timeout_established`

func TestIdleJobOutlivesAFirewallsMemory(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	needs(t, "nft")
	for _, variables := range []string{"LBCOMM_TLS=off", "LBCOMM_TLS=on"} {
		t.Run(variables, func(t *testing.T) {
			c := newCluster(t, "a", "b")
			if p := c.on("b", forgetful); p.cmd.Wait() != nil {
				t.Skipf("this kernel does not track connections: %s", p)
			}
			const idle = 5 * time.Second
			variables += " LBCOMM_ADDR=a:7000 LBCOMM_TIMEOUT=20 LBCOMM_LOG=debug"
			job := []*process{c.rank("a", 0, 3, variables, "resume"), c.rank("b", 1, 3, variables, "resume")}
			job[0].prints(`"peer": 1`)
			time.Sleep(idle) // in the rendezvous
			job = append(job, c.rank("a", 2, 3, variables, "resume"))
			for _, p := range job {
				p.prints("idle")
			}
			time.Sleep(idle)
			c.write("resume", "")
			c.ran("a b a", job...)
		})
	}
}

// The hosts give up on a connection after one unanswered probe, unless it says otherwise.
func TestUnansweredProbesProveNoDeath(t *testing.T) {
	testkit.SkipUnlessSlow(t)
	c := newCluster(t, "a", "b")
	for _, host := range []string{"a", "b"} {
		c.on(host, "echo 1 >/proc/sys/net/ipv4/tcp_keepalive_probes").succeeds()
	}
	job := c.byHand("a b", "LBCOMM_ADDR=a:7000", "resume")
	for _, p := range job {
		p.prints("idle")
	}
	c.must("ip link set to-b nomaster")
	c.on("a", `until ss -Htno | grep -Eq 'keepalive,[^,]*,[3-9]'; do sleep 0.1; done`).succeeds()
	c.must("ip link set to-b master switch")
	c.write("resume", "")
	c.ran("a b", job...)
}
