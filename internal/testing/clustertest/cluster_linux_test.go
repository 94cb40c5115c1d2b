package clustertest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

// cluster is a switch and its hosts. The nth host has the addresses 198.51.100.n
// and 2001:db8::n on eth0, whose other end is the switch's port to-HOST.
type cluster struct {
	t    *testing.T
	ctx  context.Context
	dir  string // the working and home directory, which all hosts share
	init int    // the first process of the cluster's PID namespace
	halt func()
}

// login stands in for ssh: "./login [OPTION...] HOST COMMAND...".
const login = `#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1; shift
exec ip netns exec "$host" unshare --uts sh -c '
	hostname "$0" && mount --bind "$HOME/hosts.$0" /etc/hosts && exec sh -c "$*"' "$host" "$@"
`

func newCluster(t *testing.T, hosts ...string) *cluster {
	if !testkit.Race { // which CI runs without the slow cases
		testkit.SkipUnlessSlow(t)
	}
	t.Parallel()
	needs(t, "ip", "nsenter", "unshare")
	c := &cluster{t: t, ctx: testkit.Context(t), dir: t.TempDir()}
	c.boot()
	c.write("login", login)
	c.must(`mount --make-rprivate /; mount -t proc proc /proc; mount -t tmpfs run /run
		: >resolv.conf; [ ! -e /etc/resolv.conf ] || mount --bind resolv.conf /etc/resolv.conf
		ip link add switch up type bridge`)
	for i, host := range hosts {
		// As on Debian, a host's own name is a loopback address.
		names := "127.0.0.1 localhost\n127.0.1.1 " + host + "\n"
		for j, other := range hosts {
			if other != host {
				names += fmt.Sprintf("198.51.100.%d %s\n", j+1, other)
			}
		}
		c.write("hosts."+host, names)
		// Every host lists first a bridge that has the same address everywhere and leads nowhere.
		c.must(fmt.Sprintf(`ip netns add %[1]s
			ip -n %[1]s -batch - <<-END
				link set lo up
				link add docker0 up type bridge
				link add container up master docker0 type veth peer name inside
				link set inside up
				address add 172.17.0.1/16 dev docker0
			END
			ip link add to-%[1]s up master switch type veth peer name eth0 netns %[1]s
			ip -n %[1]s -batch - <<-END
				address add 198.51.100.%[2]d/24 dev eth0
				address add 2001:db8::%[2]d/64 dev eth0 nodad
				link set eth0 up
			END`, host, i+1))
	}
	for _, host := range hosts {
		c.must("until ip -n " + host + " link show eth0 | grep -q 'state UP' && bridge link show dev to-" + host + " | grep -q forwarding; do sleep 0.02; done")
	}
	return c
}

// boot starts the process that holds the namespaces. When it ends, with the
// test or with the test binary, the kernel ends all the others.
func (c *cluster) boot() {
	holder := exec.Command("sh", "-c", "cat; true") // a shell that waits also reaps orphans
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	lifeline, err := holder.StdinPipe()
	require.NoError(c.t, err)
	if err := holder.Start(); err != nil {
		c.t.Skipf("making network namespaces takes root: %v", err)
	}
	c.init = holder.Process.Pid
	c.halt = sync.OnceFunc(func() {
		lifeline.Close()
		assert.NoError(c.t, holder.Wait())
	})
	c.t.Cleanup(c.halt)
}

func needs(t *testing.T, programs ...string) {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Skipf("%s is not installed", program)
		}
	}
}

// tool returns the program that a variable names, or else the fallback on the PATH.
func tool(t *testing.T, variable, fallback string) string {
	onPath, _ := exec.LookPath(fallback)
	path := cmp.Or(os.Getenv(variable), onPath)
	if path == "" {
		t.Skipf("%s is not set", variable)
	}
	return path
}

func (c *cluster) write(name, text string) {
	require.NoError(c.t, os.WriteFile(filepath.Join(c.dir, name), []byte(text), 0o700))
}

// build compiles one of the module's commands into the working directory.
func (c *cluster) build(pkg string) {
	out, err := exec.CommandContext(c.ctx, "go", "build", "-o", c.dir, "github.com/lbcomm/lbcomm/"+pkg).CombinedOutput()
	require.NoError(c.t, err, "%s", out)
}

// process is a running command and its output so far.
type process struct {
	c   *cluster
	cmd *exec.Cmd

	mu     sync.Mutex
	output bytes.Buffer
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

func (p *process) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// start runs a command on the switch, in an environment that no launcher has touched.
func (c *cluster) start(args ...string) *process {
	self, err := os.Executable()
	require.NoError(c.t, err)
	enter := []string{"--target", strconv.Itoa(c.init), "--pid", "--mount", "--net", "env", "--chdir", c.dir}
	p := &process{c: c, cmd: exec.CommandContext(c.ctx, "nsenter", append(enter, args...)...)}
	p.cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.dir, "RANK_PROGRAM=" + self, "LBCOMM_TIMEOUT=60"}
	p.cmd.Stdout, p.cmd.Stderr = p, p
	p.cmd.Cancel = func() error { // killing nsenter would leave the command running
		c.halt()
		return nil
	}
	require.NoError(c.t, p.cmd.Start())
	c.t.Cleanup(func() { _ = p.cmd.Wait() }) // for commands that the test left running
	return p
}

// on starts a shell command on a host.
func (c *cluster) on(host, script string) *process { return c.start("./login", host, script) }

// must runs a script on the switch.
func (c *cluster) must(script string) { c.start("sh", "-ec", script).succeeds() }

func (p *process) succeeds() string {
	p.c.t.Helper()
	err := p.cmd.Wait()
	require.NoError(p.c.t, err, "%s\n%s", p.cmd, p)
	return p.String()
}

func (p *process) fails() string {
	p.c.t.Helper()
	require.Error(p.c.t, p.cmd.Wait(), "%s\n%s", p.cmd, p)
	require.NoError(p.c.t, p.c.ctx.Err(), "%s hung:\n%s", p.cmd, p)
	return p.String()
}

// prints waits until the process has printed some text.
func (p *process) prints(text string) {
	p.c.t.Helper()
	for !strings.Contains(p.String(), text) {
		require.NoError(p.c.t, p.c.ctx.Err(), "waiting for %q from %s\n%s", text, p.cmd, p)
		time.Sleep(5 * time.Millisecond)
	}
}

var reportLine = regexp.MustCompile(`rank \d+ on \w+:( (-|shm|tcp))+`)

// ran waits for the processes of a job that runs check, with rank i on hosts[i].
func (c *cluster) ran(hosts string, job ...*process) {
	c.t.Helper()
	var output string
	for _, p := range job {
		output += p.succeeds()
	}
	assert.ElementsMatch(c.t, reports(strings.Fields(hosts)...), reportLine.FindAllString(output, -1), output)
	assert.NotContains(c.t, output, "WARN\tlbcomm")
}

// byHand starts rank i on hosts[i], with some variables.
func (c *cluster) byHand(hosts, variables, mode string) (job []*process) {
	names := strings.Fields(hosts)
	for rank, host := range names {
		job = append(job, c.rank(host, rank, len(names), variables, mode))
	}
	return job
}

func (c *cluster) rank(host string, rank, size int, variables, mode string) *process {
	return c.on(host, fmt.Sprintf("LBCOMM_RANK=%d LBCOMM_SIZE=%d %s $RANK_PROGRAM %s", rank, size, variables, mode))
}
