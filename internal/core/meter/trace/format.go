// Package trace writes and reads the record of a job's calls, in the format that
// docs/observing.md specifies: Chrome's JSON, to which all ranks append.
package trace

import (
	"encoding/json"
	"strconv"
	"time"
)

// Version is that of the format. It changes when older readers would misread a trace.
const Version = 1

// The categories of events that have a time, and the names of the metadata.
const (
	callCategory  = "call"
	spanCategory  = "span"
	stallCategory = "stall"

	versionEvent = "lbcomm_trace"
	joinEvent    = "lbcomm_join"
	leaveEvent   = "lbcomm_leave"
	memberEvent  = "lbcomm_member"
	trafficEvent = "lbcomm_traffic"
	droppedEvent = "lbcomm_dropped"
)

var epoch = time.Now()

// Now reads this process's monotonic clock. It is positive.
func Now() time.Duration { return time.Since(epoch) + 1 }

// Epoch returns the wall-clock time at which Now was 0, as a Unix time.
func Epoch() time.Duration {
	now := time.Now()
	return time.Duration(now.UnixNano()) - now.Sub(epoch)
}

// Comm is a communicator.
type Comm struct {
	ID   uint64 // the same on all its ranks
	Name string
}

// NoPeer is the Peer of a collective, and of a receive that matched nothing.
const NoPeer = -1

// Call is one rank's part in an operation.
type Call struct {
	Op   string
	Comm Comm
	// Seq is a collective's number on its communicator, from 1. A message has 0.
	Seq uint64
	// Peer is the world rank at a message's other end.
	Peer, Tag        int
	Start, End, Wait time.Duration
	Sent, Received   int64
	Err              string
	// Unfinished marks a call whose end is not known.
	Unfinished bool
}

// args is the union of the arguments of all events.
type args struct {
	Name     string  `json:"name,omitempty"`
	Comm     string  `json:"comm,omitempty"`
	CommID   string  `json:"comm_id,omitempty"`
	Seq      uint64  `json:"seq,omitempty"`
	Peer     *int    `json:"peer,omitempty"`
	Tag      int     `json:"tag,omitempty"`
	Wait     float64 `json:"wait_us,omitempty"`
	Sent     int64   `json:"sent,omitempty"`
	Received int64   `json:"received,omitempty"`
	Err      string  `json:"error,omitempty"`
	Depth    int     `json:"depth,omitempty"`

	Version   int           `json:"version,omitempty"`
	Job       string        `json:"job,omitempty"`
	Size      int           `json:"size,omitempty"`
	Host      string        `json:"host,omitempty"`
	SortIndex *int          `json:"sort_index,omitempty"`
	To        map[int]int64 `json:"to,omitempty"`
	Count     int64         `json:"count,omitempty"`
}

// An event is an element of traceEvents. Times are in microseconds.
type event struct {
	Phase    string  `json:"ph"`
	Category string  `json:"cat,omitempty"`
	Name     string  `json:"name"`
	Rank     int     `json:"pid"`
	Thread   int     `json:"tid"`
	Start    float64 `json:"ts"`
	Duration float64 `json:"dur,omitempty"`
	Args     args    `json:"args"`
}

func (e event) appendTo(text []byte) []byte {
	encoded, _ := json.Marshal(e) // it holds nothing that JSON lacks
	return append(append(text, encoded...), '\n')
}

// A rank's threads are numbered from its own base: first the tracks of its calls,
// then those of its spans. Events on one track never overlap.
const (
	maxTracks      = 10_000
	threadsPerRank = 2 * maxTracks
)

// An encoder turns one rank's records into lines, each of which starts with a comma.
type encoder struct {
	rank   int
	offset time.Duration // from this process's clock to the trace's
	text   []byte

	callTracks []time.Duration // when each is free again
	spanTracks int
}

func (e *encoder) metadata(name string, thread int, a args) {
	e.text = event{Phase: "M", Name: name, Rank: e.rank, Thread: e.threadID(thread), Args: a}.appendTo(append(e.text, ','))
}

func (e *encoder) threadID(thread int) int { return (e.rank+1)*threadsPerRank + thread }

// callTrack finds room for a call. Calls come in the order in which they end.
func (e *encoder) callTrack(c *Call) int {
	track := 0
	for track < min(len(e.callTracks), maxTracks-1) && e.callTracks[track] > c.Start {
		track++
	}
	if track == len(e.callTracks) {
		e.callTracks = append(e.callTracks, 0)
		e.metadata("thread_name", track, args{Name: "calls"})
	}
	e.callTracks[track] = max(e.callTracks[track], c.End)
	return track
}

// call does without package json, which would cost ten times the call itself.
func (e *encoder) call(c *Call) {
	e.open(callCategory, c, e.callTrack(c))
	e.quoted(`"comm":`, c.Comm.Name)
	e.text = append(strconv.AppendUint(append(e.text, `,"comm_id":"`...), c.Comm.ID, 16), '"')
	e.optional(`,"seq":`, int64(c.Seq))
	if c.Peer != NoPeer {
		e.integer(`,"peer":`, int64(c.Peer))
	}
	e.optional(`,"tag":`, int64(c.Tag))
	e.optional(`,"sent":`, c.Sent)
	e.optional(`,"received":`, c.Received)
	if c.Wait > 0 {
		e.microseconds(`,"wait_us":`, c.Wait)
	}
	if c.Err != "" {
		e.quoted(`,"error":`, c.Err)
	}
	e.text = append(e.text, "}}\n"...)
}

// span takes its name and times from c.
func (e *encoder) span(c *Call, track int) {
	for ; e.spanTracks <= track; e.spanTracks++ {
		e.metadata("thread_name", maxTracks+e.spanTracks, args{Name: "spans"})
	}
	e.open(spanCategory, c, maxTracks+track)
	e.integer(`"depth":`, int64(track))
	e.text = append(e.text, "}}\n"...)
}

// reminder marks a moment at which the rank was still in an unfinished call.
func (e *encoder) reminder(now time.Duration) {
	e.open(stallCategory, &Call{Op: "still waiting", Start: now, Unfinished: true}, 0)
	e.text = append(e.text, "}}\n"...)
}

// open writes an event up to its first argument.
func (e *encoder) open(category string, c *Call, thread int) {
	if c.Unfinished {
		e.quoted(`,{"ph":"i","cat":`, category)
	} else {
		e.quoted(`,{"ph":"X","cat":`, category)
		e.microseconds(`,"dur":`, c.End-c.Start)
	}
	e.microseconds(`,"ts":`, max(0, c.Start+e.offset))
	e.quoted(`,"name":`, c.Op)
	e.integer(`,"pid":`, int64(e.rank))
	e.integer(`,"tid":`, int64(e.threadID(thread)))
	e.text = append(e.text, `,"args":{`...)
}

func (e *encoder) integer(key string, n int64) {
	e.text = strconv.AppendInt(append(e.text, key...), n, 10)
}

func (e *encoder) optional(key string, n int64) {
	if n != 0 {
		e.integer(key, n)
	}
}

func (e *encoder) microseconds(key string, d time.Duration) {
	e.integer(key, d.Microseconds())
	e.text = append(e.text, '.', byte('0'+d/100%10), byte('0'+d/10%10), byte('0'+d%10))
}

func (e *encoder) quoted(key, s string) {
	e.text = append(e.text, key...)
	for _, b := range []byte(s) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			escaped, _ := json.Marshal(s) // any string has an encoding
			e.text = append(e.text, escaped...)
			return
		}
	}
	e.text = append(append(append(e.text, '"'), s...), '"')
}
