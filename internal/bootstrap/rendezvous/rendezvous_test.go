package rendezvous

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"github.com/lbcomm/lbcomm/internal/bootstrap/socket"
	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/jobenv"
	"github.com/lbcomm/lbcomm/internal/settings"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func meeting(p Point, rank, size int) Meeting {
	return Meeting{
		Point: p, Token: "secret", Logger: zap.NewNop(), Self: Registration{Rank: rank, Size: size},
		Listen: func(Plan) (Contact, error) { return Contact{}, nil },
	}
}

func attend(ctx context.Context, m Meeting) <-chan *Error {
	done := make(chan *Error, 1)
	go func() {
		_, err := Join(ctx, m)
		done <- err
	}()
	return done
}

func TestRankThatDiesAfterRegisteringIsBlamed(t *testing.T) {
	ctx, point := testkit.Context(t), Named{Name: uuid.NewString()}
	survivors := []<-chan *Error{attend(ctx, meeting(point, 0, 3)), attend(ctx, meeting(point, 2, 3))}
	conn := register(t, meeting(point, 1, 3))
	nextReply(t, conn)
	conn.Close()
	for _, done := range survivors {
		err := <-done
		require.NotNil(t, err)
		assert.Equal(t, fault.PeerLost, err.Kind)
		assert.Equal(t, []int{1}, err.Ranks)
	}
}

func TestLossOfTheCoordinatorBlamesRankZero(t *testing.T) {
	mine, theirs := net.Pipe()
	theirs.Close()
	_, err := meeting(nil, 1, 2).exchange(testkit.Context(t), mine)
	require.NotNil(t, err)
	assert.Equal(t, fault.PeerLost, err.Kind)
	assert.Equal(t, []int{0}, err.Ranks)
}

// Two jobs with one token and the same ports are kept apart by their names.
func TestNamedJobsShareAHost(t *testing.T) {
	var ranks []<-chan *Error
	for range 2 {
		point := Named{Name: uuid.NewString(), Hosts: []string{socket.Loopback}, Ports: settings.Ports{First: 22000, Last: 22003}}
		for rank := range 3 {
			ranks = append(ranks, attend(testkit.Context(t), meeting(point, rank, 3)))
		}
	}
	for _, done := range ranks {
		assert.Nil(t, <-done)
	}
}

func TestPortThatRelaysToTheCoordinatorReadsNothing(t *testing.T) {
	ctx, home := testkit.Context(t), Named{Name: uuid.NewString()}
	l, err := socket.TCP(socket.Loopback, 0).Listen()
	require.NoError(t, err)
	context.AfterFunc(ctx, func() { l.Close() })
	port := socket.Port(l)
	detour := Named{Name: home.Name, Hosts: []string{socket.Loopback}, Ports: settings.Ports{First: port, Last: port}}
	client := meeting(detour, 1, 2)
	client.Self.Machine.Name = "the client's host"
	ranks := []<-chan *Error{attend(ctx, meeting(home, 0, 2)), attend(ctx, client)}

	near, err := l.Accept()
	require.NoError(t, err)
	defer near.Close()
	var far net.Conn
	require.Eventually(t, func() bool {
		first := home.endpoints(nil)[0]
		far, err = net.Dial(first.Network, first.Address)
		return err == nil
	}, testkit.Deadline, time.Millisecond)
	defer far.Close()
	go func() { _, _ = io.Copy(far, near) }()
	var seen bytes.Buffer
	_, _ = io.Copy(near, io.TeeReader(far, &seen)) // either end may hang up first
	for _, done := range ranks {
		require.Nil(t, <-done)
	}
	assert.NotContains(t, seen.String(), client.Self.Machine.Name)
}

func TestNodesAreToldApartByWholeNameAndBootID(t *testing.T) {
	r := roster{}
	for rank, id := range []string{"n.a/boot1", "n.b/boot1", "n.a/boot2", "n.a/boot1"} {
		name, _, _ := strings.Cut(id, "/")
		r[rank] = &entry{Registration{Machine: socket.Machine{Name: name, ID: id}}, &Contact{}}
	}
	table := r.table()
	for rank, node := range []int{0, 1, 2, 0} {
		assert.Equal(t, node, table.Hosts[table.Members[rank].Host].Node)
	}
}

func TestLengthIsCheckedBeforeAllocating(t *testing.T) {
	_, err := receive[request](bytes.NewReader([]byte{0xff, 0xff, 0xff, 0xff}), maxRequest)
	assert.ErrorContains(t, err, "exceeds the limit")
}

func TestLargestTableFitsAReply(t *testing.T) {
	r := roster{}
	addrs := []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")}
	for rank := range jobenv.MaxRanks {
		machine := socket.Machine{Name: string(make([]byte, 255)), Stack: uuid.New()}
		r[rank] = &entry{Registration{Machine: machine, Process: uuid.New(), PID: 1 << 22}, &Contact{addrs, 65535}}
	}
	assert.Less(t, len(encode(reply{Table: r.table()})), maxReply)
}
