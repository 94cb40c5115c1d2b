package gpu

import (
	"math/bits"
	"slices"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// job folds its sources, in order, into each of its targets.
type job struct {
	sources, targets []driver.Ptr
	bytes            int
}

// class is equal for jobs that can share a launch. All jobs of a launch get as
// many blocks as the longest needs, so only short ones may differ much.
func (j *job) class() int {
	return len(j.sources)<<16 | len(j.targets)<<8 | bits.Len(uint(j.bytes>>18))
}

// head returns how many bytes precede the first vector: all, if the buffers are
// not aligned alike.
func (j *job) head(pitch int) int {
	first := j.sources[0]
	differs := func(p driver.Ptr) bool { return (p-first)%vectorBytes != 0 }
	if pitch%vectorBytes != 0 || slices.ContainsFunc(j.sources, differs) || slices.ContainsFunc(j.targets, differs) {
		return j.bytes
	}
	return min(j.bytes, int(-first%vectorBytes))
}

// place is a rank's buffers in its leader's process.
type place struct {
	rank     int
	dst, src driver.Ptr
}

// workList is the jobs of one call. It keeps its memory for the next.
type workList struct {
	jobs  []job
	batch Batch
}

func (w *workList) reset() { w.jobs = w.jobs[:0] }

func (w *workList) newJob(bytes int) *job {
	w.jobs = slices.Grow(w.jobs, 1)[:len(w.jobs)+1]
	j := &w.jobs[len(w.jobs)-1]
	j.sources, j.targets, j.bytes = j.sources[:0], j.targets[:0], bytes
	return j
}

// addCopies reads a block that goes to several ranks only once.
func (w *workList) addCopies(l *Layout, island []place) {
	for _, from := range island {
		var j *job
		for _, to := range island {
			sent := l.Sent(from.rank, to.rank)
			source, target := from.src+driver.Ptr(sent.Offset), to.dst+driver.Ptr(l.Received(from.rank, to.rank).Offset)
			if sent.Len == 0 || source == target {
				continue
			}
			if j == nil || !l.fansOut() {
				j = w.newJob(sent.Len)
				j.sources = append(j.sources, source)
			}
			j.targets = append(j.targets, target)
		}
	}
}

// addReductions computes a result that goes to several ranks only once.
func (w *workList) addReductions(l *Layout, island []place) {
	var j *job
	for _, to := range island {
		received := l.Received(to.rank, to.rank)
		if received.Len == 0 {
			continue
		}
		if j == nil || !l.fansOut() {
			j = w.newJob(received.Len)
			for _, from := range island {
				j.sources = append(j.sources, from.src+driver.Ptr(l.Sent(from.rank, to.rank).Offset))
			}
		}
		j.targets = append(j.targets, to.dst+driver.Ptr(received.Offset))
	}
}
