//go:build mpi && linux

package mpi_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"runtime"
	"syscall"
	"testing"
	"time"
	"weak"

	"github.com/lbcomm/lbcomm/engine"
	impl "github.com/lbcomm/lbcomm/internal/mpi"
)

const (
	sender = iota
	receiver
	onlooker

	shortGrace = 50 * time.Millisecond
)

// A transfer is a message on c that is to fail. The ranks keep in step on world.
type transfer struct {
	world, c *engine.Comm
	pids     []int
}

func inTransfer(rank func(context.Context, transfer) error) func(context.Context) error {
	return inWorldWith(impl.Options{Grace: shortGrace}, func(ctx context.Context, world *engine.Comm) error {
		c, err := world.Dup(ctx)
		if err != nil {
			return err
		}
		t := transfer{world, c, make([]int, world.Size())}
		if err := engine.AllGather(ctx, c, t.pids, []int{os.Getpid()}); err != nil {
			return err
		}
		return errors.Join(rank(ctx, t), c.Close())
	})
}

func (t transfer) freeze(ctx context.Context, rank int) error {
	defer awaitStop(ctx, t.pids[rank])
	return syscall.Kill(t.pids[rank], syscall.SIGSTOP)
}

func (t transfer) thaw(rank int) error { return syscall.Kill(t.pids[rank], syscall.SIGCONT) }

func (t transfer) tell(ctx context.Context, to int) error {
	return engine.Send(ctx, t.world, []byte{0}, to, 0)
}

func (t transfer) hear(ctx context.Context, from int) error {
	_, err := engine.Recv(ctx, t.world, []byte{0}, from, 0)
	return err
}

// acceptWhileSenderIsFrozen is the onlooker's part. It has the receiver ask for the
// payload, and freezes it before the sender can answer.
func (t transfer) acceptWhileSenderIsFrozen(ctx context.Context) error {
	return errors.Join(
		t.hear(ctx, receiver), t.freeze(ctx, sender), t.tell(ctx, receiver),
		t.hear(ctx, receiver), t.freeze(ctx, receiver), t.thaw(sender), t.tell(ctx, sender))
}

// frozenReceiver has a send fail and its buffer change before the receiver reads it.
var frozenReceiver = define("frozen receiver", inTransfer(func(ctx context.Context, t transfer) error {
	buf := bytes.Repeat([]byte{1}, 1<<20)
	switch t.c.Rank() {
	case onlooker:
		return errors.Join(t.acceptWhileSenderIsFrozen(ctx), t.world.Barrier(ctx))
	case receiver:
		runtime.GOMAXPROCS(1) // so that the receive mostly goes on before the failure is heard of
		_, probeErr := t.c.Probe(ctx, sender, 0)
		err := errors.Join(probeErr, t.tell(ctx, onlooker), t.hear(ctx, onlooker))
		receive := engine.IRecv(ctx, t.c, buf, sender, 0, nil)
		err = errors.Join(err, t.tell(ctx, onlooker))
		return errors.Join(err, failsWith(receive.Wait(), engine.ErrAborted), t.world.Barrier(ctx))
	}
	kept := weak.Make(&buf[0])
	send := engine.ISend(ctx, t.c, buf, receiver, 0)
	err := t.hear(ctx, onlooker)
	time.AfterFunc(shortGrace, func() { t.c.Abort(nil) })
	err = errors.Join(err, failsWith(send.Wait(), engine.ErrAborted))
	clear(buf)
	err = errors.Join(err, t.thaw(receiver))
	for kept.Value() != nil && ctx.Err() == nil { // with no further call into MPI
		time.Sleep(time.Millisecond)
		runtime.GC()
	}
	return errors.Join(err, expect(ctx.Err() == nil, "the send's buffer was kept"), t.world.Barrier(ctx))
}))

// frozenSender has a receive fail when part of its payload has come.
var frozenSender = define("frozen sender", inTransfer(func(ctx context.Context, t transfer) error {
	const n = 128 << 20
	if t.c.Rank() == sender {
		_ = engine.Send(ctx, t.c, bytes.Repeat([]byte{1}, n), receiver, 0) // it may have ended first
		return t.world.Barrier(ctx)
	}
	buf := make([]byte, n)
	receive := engine.IRecv(ctx, t.c, buf, sender, 0, nil)
	for buf[0] == 0 && ctx.Err() == nil {
		time.Sleep(100 * time.Microsecond)
	}
	err := t.freeze(ctx, sender)
	t.c.Abort(nil)
	time.AfterFunc(4*shortGrace, func() { _ = t.thaw(sender) })
	_ = receive.Wait()
	clear(buf)
	err = errors.Join(err, t.world.Barrier(ctx))
	return errors.Join(err, expect(bytes.IndexByte(buf, 1) < 0, "MPI wrote the buffer after the receive had ended"))
}))

// With these the sender copies the payload piece by piece. Otherwise the receiver fetches it.
var senderCopies = []string{"OMPI_MCA_smsc=^cma", "MPIR_CVAR_CH4_CMA_ENABLE=0"}

func TestFailedSendDeliversNothingLater(t *testing.T) {
	t.Run("fetched", func(t *testing.T) { run(t, 3, frozenReceiver) })
	t.Run("copied", func(t *testing.T) { run(t, 3, append(senderCopies, frozenReceiver)...) })
}

func TestFailedReceiveIsNotWrittenLater(t *testing.T) {
	run(t, 2, append(senderCopies, frozenSender)...)
}
