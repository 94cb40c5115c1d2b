package rendezvous

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"io"
	"net/netip"

	"github.com/google/uuid"

	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/jobenv"
)

// Limits on the bytes of a message.
const (
	maxRequest = 16 << 10
	maxReply   = 512 * jobenv.MaxRanks
)

// Setting is a value on which all ranks must agree.
type Setting struct{ Name, Value string }

// Unranked is the Rank of a newcomer to a world that grows, until the coordinator has numbered it.
const Unranked = -1

// Registration is how a rank introduces itself.
type Registration struct {
	Rank, Size int
	Machine    socket.Machine
	Process    uuid.UUID
	PID        int
	Threads    int    // the hardware threads of its cpuset
	JobID      string // the launcher's; a rank that has none may join any job
	Agreed     []Setting

	Healing bool       // it knows that the job has run before
	Past    Generation // of its world, if it is a survivor
	// Visiting marks a second rank 0, which has found the Point taken.
	Visiting bool
}

// A welcome acknowledges a Registration. It is sent again when it changes.
type welcome struct {
	Rank    int
	Healing bool
}

// Plan tells a rank what it needs to open its sockets.
type Plan struct {
	Job        uuid.UUID
	Generation Generation
	Rank       int // the receiver's, which it fills in from its welcome
	// Proven holds the addresses of the rank's machine that have carried traffic
	// to or from another during the rendezvous. If loopback connects all ranks, it is empty.
	Proven []netip.Addr
	// Home is the Stack of rank 0's machine.
	Home uuid.UUID
}

// Contact is where a rank listens.
type Contact struct {
	Addrs []netip.Addr // for other machines
	Port  uint16
}

// Table describes a job. It goes to every rank, so what the ranks of a machine
// share is stated once.
type Table struct {
	Hosts   []Host
	Members []Member // by rank
}

// Host is what the ranks of a machine share.
type Host struct {
	Node  int
	Name  string
	Stack uuid.UUID
	Addrs []netip.Addr
}

// Member is what is particular to a rank.
type Member struct {
	Host    int // an index into Hosts
	Process uuid.UUID
	PID     int
	PIDs    uint32 // see socket.Machine
	Threads int
	Port    uint16
}

// A request goes to the coordinator. One field is set.
type request struct {
	Register *Registration
	Contact  *Contact
	Quit     *failure     // the sender gives up; because of its Ranks, if there are any
	Exit     *jobenv.Exit // another rank has ended
}

// A reply comes from the coordinator. One field is set.
type reply struct {
	Welcome *welcome
	Plan    *Plan
	Table   *Table
	Failure *failure
}

// encode returns a message with its length in front.
func encode[M request | reply](m M) []byte {
	b := bytes.NewBuffer(make([]byte, 4))
	if err := gob.NewEncoder(b).Encode(m); err != nil {
		panic(err) // every value of these types can be encoded
	}
	binary.BigEndian.PutUint32(b.Bytes(), uint32(b.Len()-4))
	return b.Bytes()
}

func receive[M request | reply](r io.Reader, limit uint32) (m M, err error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return m, err
	}
	if length > limit {
		return m, fmt.Errorf("a message of %d bytes exceeds the limit of %d", length, limit)
	}
	body := make([]byte, length)
	if _, err := io.ReadFull(r, body); err != nil {
		return m, err
	}
	err = gob.NewDecoder(bytes.NewReader(body)).Decode(&m)
	return m, err
}
