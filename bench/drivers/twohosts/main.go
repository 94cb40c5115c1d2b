//go:build linux

// Twohosts runs a program as two ranks that have a core and a network namespace each, and
// between them a link of the given rate. It needs root, iproute2 and taskset. The network
// ends with the ranks.
//
//	usage: twohosts RATE LBCOMM PROGRAM [ARG...]      e.g. twohosts 1gbit ./lbcomm ./train
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"

	"github.com/lbcomm/lbcomm/bench/internal/harness"
	"github.com/lbcomm/lbcomm/internal/cores"
)

// hostScript waits to hear that the link exists, sets up its end, waits for the other, and becomes the launcher.
const hostScript = `set -e
read -r ready
ip link set lo up
ip address add "$1/24" dev wire
ip link set wire up
tc qdisc add dev wire root tbf rate "$2" burst 256kb latency 20ms
until ip link show wire | grep -q 'state UP'; do sleep 0.05; done
shift 2
exec "$@"`

var addresses = [2]string{"192.0.2.1", "192.0.2.2"}

func main() {
	log.SetFlags(0)
	if len(os.Args) < 4 {
		log.Fatal("usage: twohosts RATE LBCOMM PROGRAM [ARG...]")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal("twohosts: ", err)
	}
}

func run(rate, launcher string, program []string) error {
	ctx, killHosts := context.WithCancel(context.Background())
	defer killHosts()
	allCores, token := slices.Concat(cores.Find()...), rand.Text()
	if len(allCores) < len(addresses) {
		return errors.New("it needs two cores")
	}
	var pids []string
	var stdins []io.WriteCloser
	ended := make(chan error, len(addresses))
	for node, address := range addresses {
		host := exec.CommandContext(ctx, "sh", slices.Concat([]string{
			"-c", hostScript, "sh", address, rate, "taskset", "-c", strconv.Itoa(allCores[node][0]),
			launcher, "run", "-n", "1", "--nodes", "2", "--node-rank", strconv.Itoa(node), "--addr", addresses[0] + ":29500",
		}, program)...)
		host.Env = append(os.Environ(), "LBCOMM_TOKEN="+token, "LBCOMM_HOST_ID="+address)
		host.Stdout, host.Stderr = os.Stdout, os.Stderr
		host.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
		stdin, err := host.StdinPipe()
		if err != nil {
			return err
		}
		if err := host.Start(); err != nil {
			return err
		}
		pids, stdins = append(pids, strconv.Itoa(host.Process.Pid)), append(stdins, stdin)
		go func() { ended <- host.Wait() }()
	}
	if _, err := harness.Output(ctx, nil, "ip", "link", "add", "name", "wire", "netns", pids[0], "type", "veth", "peer", "name", "wire", "netns", pids[1]); err != nil {
		return err
	}
	for _, stdin := range stdins {
		if _, err := fmt.Fprintln(stdin); err != nil {
			return err
		}
	}
	for range addresses {
		if err := <-ended; err != nil {
			return err
		}
	}
	return nil
}
