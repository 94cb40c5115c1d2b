package libnccl

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"
	"unsafe"

	"github.com/lbcomm/lbcomm/internal/call"
	"github.com/lbcomm/lbcomm/internal/gpu/driver"
	"github.com/lbcomm/lbcomm/internal/gpu/dynlib"
)

// System is the installed library.
type System struct{}

// config is ncclConfig_t as of version 2.14, which later versions still take.
type config struct {
	size           uintptr
	magic, version uint32
	blocking       int32
	padding        int32
}

// nccl is the library's functions. load writes it once.
var nccl struct {
	getUniqueID, getAsyncError, abort, groupStart, groupEnd            dynlib.Func
	broadcast, reduce, allReduce, reduceScatter, allGather, send, recv dynlib.Func

	initRank    func(comm *uintptr, ranks int32, id ID, rank int32, c *config) int32
	errorString func(result int32) string
	lastError   func(comm uintptr) string
}

var load = sync.OnceValue(func() error {
	var initRank, errorString, lastError dynlib.Func
	library, err := dynlib.Open("libnccl.so.2")
	if err == nil {
		err = library.Resolve(map[string]*dynlib.Func{
			"ncclGetUniqueId": &nccl.getUniqueID, "ncclCommInitRankConfig": &initRank, "ncclCommAbort": &nccl.abort,
			"ncclCommGetAsyncError": &nccl.getAsyncError, "ncclGetErrorString": &errorString, "ncclGetLastError": &lastError,
			"ncclGroupStart": &nccl.groupStart, "ncclGroupEnd": &nccl.groupEnd, "ncclSend": &nccl.send, "ncclRecv": &nccl.recv,
			"ncclBroadcast": &nccl.broadcast, "ncclReduce": &nccl.reduce, "ncclAllReduce": &nccl.allReduce,
			"ncclReduceScatter": &nccl.reduceScatter, "ncclAllGather": &nccl.allGather,
		})
	}
	if err != nil {
		return fmt.Errorf("%w: no NCCL 2.14 or later; add its folder to LD_LIBRARY_PATH: %w", driver.ErrUnavailable, err)
	}
	nccl.initRank = dynlib.Bind[func(*uintptr, int32, ID, int32, *config) int32](initRank)
	nccl.errorString = dynlib.Bind[func(int32) string](errorString)
	nccl.lastError = dynlib.Bind[func(uintptr) string](lastError)
	return nil
})

const inProgress = 7

// check turns an ncclResult_t into an error, unless it is inProgress.
func check(what string, result int32) error {
	if result == 0 || result == inProgress {
		return nil
	}
	return fmt.Errorf("NCCL %s: %s; its last message: %s", what, nccl.errorString(result), cmp.Or(nccl.lastError(0), "none"))
}

// Load implements Library.
func (System) Load() error { return load() }

// NewID implements Library.
func (System) NewID() (id ID, err error) {
	err = check("cannot make an id", nccl.getUniqueID.Call(uintptr(unsafe.Pointer(&id))))
	return id, err
}

type comm struct{ handle uintptr }

// Join implements Library.
func (System) Join(id ID, rank, ranks int) (Comm, error) {
	c := new(comm)
	nonBlocking := &config{size: unsafe.Sizeof(config{}), magic: 0xcafebeef, version: 21400, blocking: 0, padding: math.MinInt32}
	if err := check("cannot start", nccl.initRank(&c.handle, int32(ranks), id, int32(rank), nonBlocking)); err != nil {
		if c.handle != 0 {
			err = errors.Join(err, c.Abort())
		}
		return nil, err
	}
	return c, nil
}

func (c *comm) State() error {
	var state int32
	if err := check("cannot tell its state", nccl.getAsyncError.Call(c.handle, uintptr(unsafe.Pointer(&state)))); err != nil {
		return err
	}
	if state == inProgress {
		return ErrInProgress
	}
	return check("failed", state)
}

func (c *comm) Abort() error { return check("cannot abort", nccl.abort.Call(c.handle)) }

func (c *comm) Queue(ops []Op, s driver.Stream) error {
	if err := check("cannot start a group", nccl.groupStart.Call()); err != nil {
		return err
	}
	var refused error
	for _, op := range ops {
		refused = cmp.Or(refused, check("refused a call", c.queue(op, uintptr(s))))
	}
	return cmp.Or(refused, check("cannot launch", nccl.groupEnd.Call()))
}

func (c *comm) queue(o Op, s uintptr) int32 {
	dst, src, count, t, op, peer := uintptr(o.Dst), uintptr(o.Src), uintptr(o.Count), types[o.Type], operators[o.Op], uintptr(o.Peer)
	switch o.Verb {
	case call.Broadcast:
		return nccl.broadcast.Call(src, dst, count, t, peer, c.handle, s)
	case call.Reduce:
		return nccl.reduce.Call(src, dst, count, t, op, peer, c.handle, s)
	case call.AllReduce:
		return nccl.allReduce.Call(src, dst, count, t, op, c.handle, s)
	case call.ReduceScatter:
		return nccl.reduceScatter.Call(src, dst, count, t, op, c.handle, s)
	case call.AllGather:
		return nccl.allGather.Call(src, dst, count, t, c.handle, s)
	case call.Send:
		return nccl.send.Call(src, count, t, peer, c.handle, s)
	default:
		return nccl.recv.Call(dst, count, t, peer, c.handle, s)
	}
}
