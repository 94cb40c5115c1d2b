//go:build linux

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
	"github.com/lbcomm/lbcomm/matrix"
	"github.com/lbcomm/lbcomm/trainer/checkpoint"
)

// A phase is a part of a job that heals.
type phase int

const (
	training  phase = iota
	joining         // Heal, or a replacement's Init
	restoring       // Restore
	thawed          // training, once a process that was replaced has woken up
)

// A fate is how a process ends: it dies, or freezes, some time after it has begun a phase.
type fate struct {
	phase   phase
	fuse    time.Duration
	freezes bool
}

// A plot gives processes their fates. It takes the ranks in random order, and spares the last.
type plot func(ranks []int, random *rand.Rand) map[int]fate

func oneDeath(ranks []int, random *rand.Rand) map[int]fate {
	return map[int]fate{ranks[0]: {fuse: randomFuse(random) / 10}}
}

func deathOfRank0(ranks []int, random *rand.Rand) map[int]fate {
	at := slices.Index(ranks, 0)
	ranks[0], ranks[at] = 0, ranks[0]
	return oneDeath(ranks, random)
}

func severalDeaths(ranks []int, random *rand.Rand) map[int]fate {
	fates := map[int]fate{}
	for _, rank := range ranks[:2+random.IntN(min(len(ranks), 6)-2)] {
		fates[rank] = fate{fuse: randomFuse(random) / 10}
	}
	return fates
}

// secondVictim is a survivor of the first death, or the replacement.
func secondVictim(ranks []int, random *rand.Rand) (process int) {
	return []int{ranks[1], ranks[0] + len(ranks)}[random.IntN(2)]
}

func secondDeath(in phase) plot {
	return func(ranks []int, random *rand.Rand) map[int]fate {
		fates := oneDeath(ranks, random)
		fates[secondVictim(ranks, random)] = fate{phase: in, fuse: randomFuse(random)}
		return fates
	}
}

// lateProcess has the job heal again just when the process that it has replaced wakes up, and tries to heal too.
func lateProcess(ranks []int, random *rand.Rand) map[int]fate {
	return map[int]fate{
		ranks[0]:                    {fuse: randomFuse(random) / 10, freezes: true},
		secondVictim(ranks, random): {phase: thawed, fuse: randomFuse(random)},
	}
}

func healing(name string, plot plot) scenario {
	return scenario{"heal " + name, func(j *job, random *rand.Rand) func(*rank) {
		j.unjoined = true
		ranks := random.Perm(j.size)
		h := healer{fates: plot(ranks, random), first: ranks[0], spared: ranks[j.size-1]}
		j.long = h.fates[h.first].freezes // closing waits for it
		h.at, h.cols, h.inPlace = 1+random.IntN(4), maxModelCols>>(2+random.IntN(6)), random.IntN(2) == 0
		h.procsPerTrainer = 1
		if j.size%2 == 0 {
			h.procsPerTrainer += random.IntN(2)
		}
		return h.play
	}}
}

// A healer is one process of a job that trains, heals and restores, as a user's would.
type healer struct {
	*rank
	fates           map[int]fate // by process
	first, spared   int          // the ranks of the first victim, and of one that has no fate
	at              int          // the version at which training begins to be fatal
	cols            int
	procsPerTrainer int
	inPlace         bool // it calls Restore, and not RestoreFrom

	m         *lbcomm.Manager
	isNew     bool // it is a replacement, and has completed no call
	model     *model
	hasCopy   bool  // model is sure to be whole
	processes []int // each rank's latest that this one has met
	lightFuse func()
}

// The notes of a job that heals.
const (
	healed   = "the job has healed"
	lateHeal = "a late process heals"
	trained  = "the end of training"
)

func (h healer) play(r *rank) {
	h.rank, h.processes = r, r.allBut()
	var helpers sync.WaitGroup
	defer helpers.Wait()
	h.lightFuse = sync.OnceFunc(func() { helpers.Go(h.meetFate) })
	if h.isNew = r.isReplacement(); h.isNew {
		h.enter(joining)
	}
	var err error
	h.m, err = lbcomm.Init(r.ctx, r.config)
	require.NoError(r, err)
	defer func() { assert.NoError(r, h.m.Close()) }()
	if !h.isNew {
		h.start()
	}
	if first := h.m; h.fates[h.first].freezes && r.me == h.spared {
		helpers.Go(func() { h.replaceFrozen(first) })
	}
	for err := h.train(); err != nil; err = h.train() {
		if h.fates[r.process].freezes {
			helpers.Wait()
			h.healLate()
			return
		}
		h.checkBlame(err)
		h.enter(joining)
		next, err := h.m.Heal(r.ctx)
		require.NoError(r, err)
		h.m = next
	}
	r.post(trained, "")
}

// enter lights the fuse if the phase is fatal to this process.
func (h *healer) enter(p phase) {
	if f, doomed := h.fates[h.process]; doomed && f.phase == p {
		h.lightFuse()
	}
}

func (h *healer) meetFate() {
	f := h.fates[h.process]
	time.Sleep(f.fuse)
	h.beReplaced()
	if f.freezes {
		h.freeze()
	} else {
		h.die()
	}
}

func (h *healer) dir() string { return filepath.Join(h.board, "checkpoint") }

// state has the matrices, or if they are to be restored in place, their local parts.
func (h *healer) state(m *model) checkpoint.State {
	if m == nil {
		return nil
	}
	s := m.state()
	for name, entry := range s {
		if d, ok := entry.(*matrix.Dist[int32]); ok && h.inPlace {
			delete(s, name)
			s[fmt.Sprint(name, " on ", h.me%h.procsPerTrainer)] = d.Local()
		}
	}
	return s
}

// start saves the checkpoint to fall back on.
func (h *healer) start() {
	require.Nil(h, h.m.Replaced())
	require.NoError(h, h.m.SplitTrainers(h.ctx, h.procsPerTrainer, 0))
	h.model, h.hasCopy = h.newModel(h.m.TrainerGrid(), h.cols), true
	h.model.set(1)
	require.NoError(h, checkpoint.Save(h.ctx, h.m.World(), h.dir(), h.state(h.model)))
	h.meet()
}

// train takes steps until all fates have been met, and some more.
func (h *healer) train() error {
	if h.m.Replaced() != nil || h.isNew {
		if err := h.resume(); err != nil {
			return err
		}
	}
	for busy := 1; busy > 0; {
		version := h.model.version
		h.isWhole(h.model)
		if version >= h.at {
			h.enter(training)
		}
		if h.posted(lateHeal) {
			h.enter(thawed)
		}
		_, doomed := h.fates[h.process]
		err := h.addRamps(h.m.Trainer(), version)
		if err == nil {
			busy, err = lbcomm.AllReduce(h.ctx, h.m.World(), map[bool]int{true: 1}[doomed || version < h.at+2], engine.Max)
		}
		if err != nil {
			return err
		}
		h.model.set(version + 1)
	}
	return nil
}

// A standing is what a process has when it has healed.
type standing struct {
	Process  int
	IsNew    bool
	Replaced []int
	Version  int // 0 without a model
	HasCopy  bool
}

// resume checks the new Manager, and that the model comes back at the latest version that has survived.
func (h *healer) resume() error {
	require.Equal(h, []int{h.me, h.size, 1}, []int{h.m.World().Rank(), h.m.World().Size(), h.m.NumTrainers()})
	own := standing{Process: h.process, IsNew: h.isNew, Replaced: h.m.Replaced(), HasCopy: h.hasCopy}
	if h.model != nil {
		own.Version = h.model.version
	}
	all, err := lbcomm.AllGather(h.ctx, h.m.World(), own)
	if err != nil {
		return err
	}
	h.isNew = false
	replaced, newest := []int{}, 0
	for rank, s := range all {
		require.GreaterOrEqual(h, s.Process, h.processes[rank], "a process that was replaced has joined again")
		require.Equal(h, own.Replaced, s.Replaced)
		h.processes[rank], newest = s.Process, max(newest, s.Version)
		if s.IsNew {
			replaced = append(replaced, rank)
		}
	}
	require.Equal(h, replaced, own.Replaced)
	h.post(healed, "")

	if err := h.m.SplitTrainers(h.ctx, h.procsPerTrainer, 0); err != nil {
		return err
	}
	surviving := h.survivingVersion(all)
	if h.inPlace { // only the ranks at the version that Restore picks are left alone
		h.hasCopy = h.hasCopy && own.Version == surviving && surviving == newest
	}
	if err := h.restore(surviving); err != nil {
		return err
	}
	h.hasCopy = true
	h.isWhole(h.model)
	require.GreaterOrEqual(h, h.model.version, max(surviving, 1))
	require.LessOrEqual(h, h.model.version, max(newest, 1))
	return h.m.World().Agree(h.ctx, "restore", engine.Proposal{Args: []string{fmt.Sprint("version ", h.model.version)}})
}

// survivingVersion returns the latest of which each part is sure to have a copy, or 0.
func (h *healer) survivingVersion(all []standing) (latest int) {
	parts := map[int]map[int]bool{}
	for rank, s := range all {
		if !s.HasCopy {
			continue
		}
		if parts[s.Version] == nil {
			parts[s.Version] = map[int]bool{}
		}
		parts[s.Version][rank%h.procsPerTrainer] = true
		if len(parts[s.Version]) == h.procsPerTrainer {
			latest = max(latest, s.Version)
		}
	}
	return latest
}

func (h *healer) restore(surviving int) (err error) {
	filled := h.model
	if filled == nil || !h.inPlace {
		filled = h.newModel(h.m.TrainerGrid(), h.cols)
	}
	h.enter(restoring)
	if h.inPlace {
		err = checkpoint.Restore(h.ctx, h.m, h.state(filled))
	} else {
		err = checkpoint.RestoreFrom(h.ctx, h.m, h.state(filled), h.state(h.model))
	}
	if errors.Is(err, checkpoint.ErrNoCopy) {
		require.Zero(h, surviving, "%v", err)
		err = checkpoint.Load(h.ctx, h.m.World(), h.dir(), h.state(filled))
	}
	if err == nil {
		h.model = filled
	}
	return err
}

// checkBlame allows only ranks that have lost a process since this one last met them.
func (h *healer) checkBlame(err error) {
	failure, ok := errors.AsType[*engine.OpError](err)
	require.True(h, ok && len(failure.Ranks) > 0, err)
	if h.fates[h.first].freezes && h.m.Replaced() == nil {
		h.blames(err, engine.ErrAborted, h.spared)
		return
	}
	require.ErrorIs(h, err, engine.ErrPeerLost)
	for _, rank := range failure.Ranks {
		require.True(h, h.posted(deathOf(h.processes[rank])) || h.posted(deathOf(h.processes[rank]+h.size)), err)
	}
}

// replaceFrozen gives up on the frozen process, as a timeout would, and wakes it once the job has healed.
func (h *healer) replaceFrozen(m *lbcomm.Manager) {
	thaw := h.frozen(h.first)
	defer thaw()
	h.await(pidOf(h.first + h.size))
	m.Abort(nil)
	h.await(healed)
}

// healLate must not get into the job, however long it tries.
func (h *healer) healLate() {
	ctx, stop := context.WithCancel(h.ctx)
	var waiter sync.WaitGroup
	defer waiter.Wait()
	waiter.Go(func() {
		defer stop()
		h.await(trained)
	})
	h.post(lateHeal, "")
	_, err := h.m.Heal(ctx)
	require.ErrorAs(h, err, new(*engine.OpError))
}

// meetingTimeout ends a meeting to which a process never comes. The others must have come by then.
func (r *rank) meetingTimeout() time.Duration { return time.Duration(r.size) * 700 * time.Millisecond }

// drawUnreplaced kills a rank for good, so that Heal must time out, and the survivors shrink.
func drawUnreplaced(j *job, random *rand.Rand) func(*rank) {
	j.unjoined, j.long = true, true
	victim, fuse := random.IntN(j.size), randomFuse(random)/10
	return func(r *rank) {
		m, err := lbcomm.Init(r.ctx, r.config)
		require.NoError(r, err)
		defer func() { assert.NoError(r, m.Close()) }()
		require.NoError(r, m.SplitTrainers(r.ctx, 1, 0))
		r.meet()
		if r.me == victim {
			time.AfterFunc(fuse, r.die)
		}
		r.blames(r.addUntilFailure(m.World()), engine.ErrPeerLost, victim)
		r.meet()

		ctx, cancel := context.WithTimeout(r.ctx, r.meetingTimeout())
		defer cancel()
		_, err = m.Heal(ctx)
		r.blames(err, context.DeadlineExceeded, victim)
		shrunk, err := m.Shrink(r.ctx)
		require.NoError(r, err)
		defer func() { assert.NoError(r, shrunk.Close()) }()
		r.works(shrunk.World(), r.allBut(victim)...)
	}
}
