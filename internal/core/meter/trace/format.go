// Package trace writes and reads the record of a job's calls, in the format that
// docs/observing.md specifies: Chrome's JSON, to which all ranks append.
package trace

import (
	"encoding/json"
	"time"
)

// formatVersion changes when older readers would misread a trace.
const formatVersion = 1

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
