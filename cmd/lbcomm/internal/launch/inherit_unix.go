//go:build unix

package launch

import (
	"net"
	"os"
	"os/exec"

	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// inherit returns the descriptor that file will have in cmd.
func inherit(cmd *exec.Cmd, file *os.File) int {
	cmd.ExtraFiles = append(cmd.ExtraFiles, file)
	return 2 + len(cmd.ExtraFiles)
}

// passListener hands the rendezvous over still bound, so that no other job can take its port.
func passListener(cmd *exec.Cmd, listener *net.TCPListener) error {
	file, err := listener.File()
	if err != nil {
		return err
	}
	cmd.Env = append(cmd.Env, variable(jobenv.ListenFD, inherit(cmd, file)))
	return nil
}

// passStatusChannel gives cmd a channel that stays open until the rank is restarted, or the supervisor exits.
func passStatusChannel(cmd *exec.Cmd) (statusChannel, error) {
	channel, rankEnd, err := jobenv.NewStatusChannel()
	if err != nil {
		return nil, err
	}
	cmd.Env = append(cmd.Env, channel.Variable(inherit(cmd, rankEnd)))
	return channel, nil
}
