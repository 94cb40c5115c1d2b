package gpu

import (
	"math/bits"
	"slices"

	"github.com/lbcomm/lbcomm/internal/gpu/driver"
)

// Job folds its sources, in order, into each of its targets.
type Job struct {
	Sources, Targets []driver.Ptr
	bytes            int
}

// class is equal for jobs that can share a launch. All jobs of a launch get as
// many blocks as the longest needs, so only short ones may differ much.
func (j *Job) class() int {
	return len(j.Sources)<<16 | len(j.Targets)<<8 | bits.Len(uint(j.bytes>>18))
}

// head returns how many bytes precede the first vector: all, if the buffers are
// not aligned alike.
func (j *Job) head(pitch int) int {
	first := j.Sources[0]
	differs := func(p driver.Ptr) bool { return (p-first)%vectorBytes != 0 }
	if pitch%vectorBytes != 0 || slices.ContainsFunc(j.Sources, differs) || slices.ContainsFunc(j.Targets, differs) {
		return j.bytes
	}
	return min(j.bytes, int(-first%vectorBytes))
}

// WorkList is the jobs of one call. It keeps its memory for the next.
type WorkList struct {
	// Guards are those of the other processes whose buffers the jobs write.
	Guards []driver.Ptr

	jobs  []Job
	batch Batch
}

// Reset empties w.
func (w *WorkList) Reset() { w.jobs, w.Guards = w.jobs[:0], w.Guards[:0] }

// Add returns a new job on bytes > 0, which is valid until the next Add.
func (w *WorkList) Add(bytes int) *Job {
	w.jobs = slices.Grow(w.jobs, 1)[:len(w.jobs)+1]
	j := &w.jobs[len(w.jobs)-1]
	j.Sources, j.Targets, j.bytes = j.Sources[:0], j.Targets[:0], bytes
	return j
}

// AddCopy adds a job that copies, unless there is nothing to do.
func (w *WorkList) AddCopy(dst, src driver.Ptr, bytes int) {
	if bytes > 0 && dst != src {
		j := w.Add(bytes)
		j.Sources, j.Targets = append(j.Sources, src), append(j.Targets, dst)
	}
}
