package trace

import (
	"encoding/json"
	"strconv"
	"time"
)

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
