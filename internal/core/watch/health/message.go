package health

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/core/watch/diagnosis"
	"github.com/lbcomm/lbcomm/internal/fault"
)

// Question asks a rank about a communicator: its call Seq, or, with a Proposal,
// its part in a Round.
type Question struct {
	Comm uint64
	Seq  uint64 `json:",omitzero"`
	// Context is how the reader numbers the communicator, in a question on messages.
	Context uint32 `json:",omitzero"`
	// Disputed is two ranks that disagree on call Seq, for the reader to judge.
	Disputed []int `json:",omitzero"`
	// LastCalls is the latest collectives, up to Seq, of a rank that closes. It wants no answer.
	LastCalls []call.Signature `json:",omitzero"`
	Proposal  *Proposal        `json:",omitzero"`
}

// Answer is the reply to a Question.
type Answer struct {
	diagnosis.Report
	Vote Vote `json:",omitzero"`
}

// A notice is news for the whole job: a failed communicator, or a lost rank.
type notice struct {
	Comm  uint64       `json:",omitzero"`
	Fault *fault.Fault `json:",omitzero"`
	Lost  *Loss        `json:",omitzero"`
}

// A message is one unit on a control connection. The first, whatever it holds, counts as the greeting.
type message struct {
	Notices  []notice  `json:",omitzero"`
	Status   *status   `json:",omitzero"`
	Leaving  bool      `json:",omitzero"`
	ID       uint64    `json:",omitzero"` // pairs an Answer with its Question
	Question *Question `json:",omitzero"`
	Answer   *Answer   `json:",omitzero"`
}

const maxMessage = 4 << 20

func writeMessage(w io.Writer, m *message) error {
	body, err := json.Marshal(m)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

func readMessage(r io.Reader) (*message, error) {
	var size uint32
	if err := binary.Read(r, binary.LittleEndian, &size); err != nil {
		return nil, err
	}
	if size > maxMessage {
		return nil, fmt.Errorf("a control message of %d bytes arrived, and the limit is %d", size, maxMessage)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return nil, err
	}
	m := new(message)
	return m, json.Unmarshal(body, m)
}
