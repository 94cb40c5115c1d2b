package bootstrap

import (
	"context"
	"fmt"
	"os"

	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap/rendezvous"
	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/cores"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// A seat is a rank's complete options, and where its job meets.
type seat struct {
	Options
	point rendezvous.Point // nil if the job has one rank
}

// take meets the other ranks. While the job is healing, it does so until a meeting loses none.
func (s seat) take(ctx context.Context) (*Job, error) {
	if s.Size == 1 {
		jobs, err := Local(1, s.Options)
		if err != nil {
			return nil, err
		}
		jobs[0].seat, jobs[0].Generation = s, s.past.Next()
		return jobs[0], nil
	}
	if s.Token == "" {
		var err error
		s.Token, err = userToken()
		if err != nil {
			return nil, &Error{Kind: fault.Invalid, Ranks: rendezvous.Blame(s.Rank), Err: fmt.Errorf("the token file cannot serve (%w); to do without one, set LBCOMM_TOKEN to the same secret on all ranks", err)}
		}
	}
	defer jobenv.ServeStatus(s.status)()
	for {
		j, err := s.meet(ctx)
		if err == nil {
			return j, nil
		}
		if !err.Again || ctx.Err() != nil {
			return nil, err
		}
		s.loggingAs(s.Rank).Logger.Info("meeting again", zap.Error(err))
		s.healing = true
	}
}

// status is the rank's line when the launcher asks.
func (s seat) status() string {
	call := "Init"
	switch {
	case s.past != Generation{}:
		call = "Heal"
	case s.newcomers > 0:
		call = "Grow"
	case s.Rank == Unranked:
		call = "Join"
	}
	return fmt.Sprintf("in %s, waiting for the others at %v", call, s.point)
}

func (s seat) meet(ctx context.Context) (*Job, *Error) {
	machine := socket.ThisMachine()
	if s.HostID != "" {
		machine.ID = s.HostID
	}
	exits := make(chan jobenv.Exit, 1)
	if s.launched {
		defer jobenv.AfterExit(func(e jobenv.Exit) { exits <- e })()
	}
	var j *Job
	table, err := rendezvous.Join(ctx, rendezvous.Meeting{
		Point: s.point, Token: s.Token, WarnAfter: s.WarnAfter, Logger: s.loggingAs(s.Rank).Logger, Exits: exits,
		Instance: s.instance, Newcomers: s.newcomers, HandshakeLimit: s.handshakeLimit,
		Self: rendezvous.Registration{
			Rank: s.Rank, Size: s.Size, Machine: machine, Process: thisProcess, PID: os.Getpid(), Threads: cores.Unbound(), JobID: s.jobID, Agreed: s.Agreed,
			Healing: s.healing, Past: s.past,
		},
		Listen: func(p rendezvous.Plan) (rendezvous.Contact, error) {
			j = newJob(p.Job, p.Rank, s.loggingAs(p.Rank))
			j.seat, j.Generation = s, p.Generation
			return j.listen(p, s.point.Reserved())
		},
	})
	if err != nil {
		if j != nil {
			j.Close()
		}
		return nil, err
	}
	j.Peers = make([]Peer, len(table.Members))
	for rank, m := range table.Members {
		host := table.Hosts[m.Host]
		j.Peers[rank] = Peer{
			ID: peerID(j.ID, rank), Process: m.Process, Node: host.Node, Host: host.Name, PID: m.PID, pids: m.PIDs, Threads: m.Threads,
			stack: host.Stack, addrs: host.Addrs, port: m.Port,
		}
	}
	me := j.Peers[j.Rank]
	j.options.Logger.Info("joined", zap.Stringer("job", j.ID), zap.Int("generation", j.Generation.Number), zap.Int("size", len(j.Peers)),
		zap.Int("node", me.Node), zap.Stringers("addresses", me.addrs), zap.Uint16("port", me.port))
	return j, nil
}
