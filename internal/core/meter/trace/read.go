package trace

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"
)

const (
	maxRanks = 1 << 16
	// maxMicroseconds is three years, and keeps sums of times from overflowing.
	maxMicroseconds = 1e14
	// maxEventBytes is the length at which an event counts as damage, since the decoder holds all of it.
	maxEventBytes = 64 << 20
)

// Trace is what was read from a job's files.
type Trace struct {
	Ranks []Rank
	// Truncated says that a file broke off or was damaged, and was read as far as it went.
	Truncated bool

	job string
}

// Rank is one rank's part of a Trace. Calls and Spans are in the order of their starts.
type Rank struct {
	Host    string
	Comms   []uint64 // the IDs of its communicators; the first release's traces have none
	Calls   []Call
	Spans   []Interval
	Sent    map[int]int64 // bytes on the wire, by peer
	Dropped int64         // events that the file was too slow for
	Stalled time.Duration // the last reminder that it was in an unfinished call
	// Joined and Left count the rank's Inits, and those that it closed.
	Joined, Left int
}

// Interval is a span that has ended.
type Interval struct {
	Name       string
	Start, End time.Duration
	Depth      int
}

var (
	errNotTrace = errors.New("not a trace: want a file from `lbcomm run --trace` or LBCOMM_TRACE")
	errOtherJob = errors.New("a trace of another job than the files before it")
)

// ReadFiles reads the files of one job, each with the parts that lie beside it, and
// none twice.
func ReadFiles(paths ...string) (*Trace, error) {
	t, done := new(Trace), map[string]bool{}
	for _, path := range paths {
		// A shell's wildcard finds a directory of parts after its trace.
		if owner, ok := strings.CutSuffix(path, partsSuffix); ok && done[filepath.Clean(owner)] {
			continue
		}
		if err := t.readFile(path, done); err != nil {
			return nil, err
		}
		parts, err := partsOf(path)
		if err != nil {
			return nil, err
		}
		for _, part := range parts {
			if err := t.readFile(part, done); err != nil && !errors.Is(err, errOtherJob) && !errors.Is(err, errNotTrace) {
				return nil, err
			}
		}
	}
	t.order()
	return t, nil
}

func (t *Trace) readFile(path string, done map[string]bool) error {
	if done[filepath.Clean(path)] {
		return nil
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := t.readUnordered(f); err != nil {
		return fmt.Errorf("%s is %w", path, err)
	}
	done[filepath.Clean(path)] = true
	return nil
}

// Read adds a file to t. All files must come from one job.
func (t *Trace) Read(r io.Reader) error {
	defer t.order()
	return t.readUnordered(r)
}

func (t *Trace) readUnordered(r io.Reader) error {
	source := &boundedReader{source: bufio.NewReaderSize(r, 1<<14)}
	in := json.NewDecoder(source)
	source.decoder = in
	if err := t.readHeader(in); err != nil {
		return err
	}
	t.Truncated = !t.readEvents(in) || t.Truncated
	return nil
}

// A boundedReader fails once it is maxEventBytes ahead of what its decoder has decoded.
type boundedReader struct {
	source  io.Reader
	decoder *json.Decoder
	offset  int64
}

func (r *boundedReader) Read(p []byte) (int, error) {
	if r.offset-r.decoder.InputOffset() > maxEventBytes {
		return 0, errors.New("an event is too long")
	}
	n, err := r.source.Read(p)
	r.offset += int64(n)
	return n, err
}

func (t *Trace) order() {
	for i := range t.Ranks {
		t.Ranks[i].order()
	}
}

// readHeader reads up to and including the first event.
func (t *Trace) readHeader(in *json.Decoder) error {
	first, err := in.Token()
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("empty, so %w", errNotTrace)
	}
	if first != json.Delim('{') {
		return errNotTrace
	}
	for key, _ := in.Token(); key != "traceEvents"; key, _ = in.Token() {
		if in.Decode(new(json.RawMessage)) != nil {
			return errNotTrace
		}
	}
	// Only these fields are sure to keep their types in later versions.
	var header struct {
		Name string
		Args struct {
			Version int
			Job     string
		}
	}
	if list, _ := in.Token(); list != json.Delim('[') || in.Decode(&header) != nil || header.Name != versionEvent {
		return errNotTrace
	}
	if header.Args.Version != formatVersion {
		return fmt.Errorf("a trace of version %d; this lbcomm reads version %d", header.Args.Version, formatVersion)
	}
	t.job = cmp.Or(t.job, header.Args.Job)
	if t.job != header.Args.Job {
		return errOtherJob
	}
	return nil
}

// readEvents reports whether it came to the list's end.
func (t *Trace) readEvents(in *json.Decoder) bool {
	for in.More() {
		var e event
		if in.Decode(&e) != nil || !e.inRange() {
			return false
		}
		t.add(&e)
	}
	last, _ := in.Token()
	return last == json.Delim(']')
}

func (e *event) inRange() bool {
	isRank := func(rank int) bool { return rank >= 0 && rank < maxRanks }
	for peer, sent := range e.Args.To {
		if !isRank(peer) || sent < 0 {
			return false
		}
	}
	return isRank(e.Rank) && e.Args.Size <= maxRanks && (e.Args.Peer == nil || isRank(*e.Args.Peer)) &&
		min(e.Start, e.Duration, e.Args.Wait) >= 0 && max(e.Start, e.Duration, e.Args.Wait) < maxMicroseconds &&
		e.Args.Depth >= 0 && e.Args.Depth < maxTracks
}

func duration(microseconds float64) time.Duration {
	return time.Duration(math.Round(microseconds * 1e3))
}

func (a *args) commID() uint64 {
	id, _ := strconv.ParseUint(a.CommID, 16, 64) // at worst, communicators are mixed up
	return id
}

// shared returns the one copy of a text that millions of events may have. It is cut as a Recorder
// cuts it, since a page repeats it many times.
func shared(text string) string { return unique.Make(cut(text)).Value() }

// add ignores events of kinds that it does not know.
func (t *Trace) add(e *event) {
	t.Ranks = append(t.Ranks, make([]Rank, max(0, max(e.Rank+1, e.Args.Size)-len(t.Ranks)))...)
	rank, a := &t.Ranks[e.Rank], &e.Args
	start := duration(e.Start)
	end := start + duration(e.Duration)
	switch {
	case e.Category == callCategory:
		rank.Calls = append(rank.Calls, Call{
			Op: shared(e.Name), Comm: Comm{a.commID(), shared(a.Comm)}, Seq: a.Seq, Peer: *cmp.Or(a.Peer, new(NoPeer)), Tag: a.Tag,
			Start: start, End: end, Wait: duration(a.Wait), Sent: a.Sent, Received: a.Received, Err: shared(a.Err), Unfinished: e.Phase == "i",
		})
	case e.Category == spanCategory:
		rank.Spans = append(rank.Spans, Interval{shared(e.Name), start, end, a.Depth})
	case e.Category == stallCategory:
		rank.Stalled = max(rank.Stalled, start)
	case e.Name == joinEvent:
		rank.Host = shared(a.Host)
		rank.Joined++
	case e.Name == memberEvent:
		rank.Comms = append(rank.Comms, a.commID())
	case e.Name == leaveEvent:
		rank.Left++
	case e.Name == droppedEvent:
		rank.Dropped += a.Count
	case e.Name == trafficEvent:
		if rank.Sent == nil {
			rank.Sent = make(map[int]int64)
		}
		for peer, sent := range a.To {
			rank.Sent[peer] += sent
		}
	}
}

// order forgets that a call was unfinished if it ended later, and sorts the rank's events.
func (r *Rank) order() {
	var s stall
	for i := range r.Calls {
		s.observe(&r.Calls[i])
	}
	r.Calls = slices.DeleteFunc(r.Calls, func(c Call) bool { return c.Unfinished && !s.calls[c.identity()] })
	slices.SortStableFunc(r.Spans, func(a, b Interval) int { return cmp.Compare(a.Start, b.Start) })
	slices.SortStableFunc(r.Calls, func(a, b Call) int { return cmp.Compare(a.Start, b.Start) })
}
