package engine

import (
	"time"

	"go.uber.org/zap"
)

// Config holds every setting. The zero value suits most programs: a zero field
// takes the environment variable named beside it, and failing that its default.
// Transport, Backend, GPUBackend, Reproducible, Algorithm and TLS must be the same
// on all ranks, or Init fails with ErrMismatch.
type Config struct {
	// Rank and Size place this process in a job of up to 65,536 ranks. With
	// Size 0 both come from the launcher, and without one the job has one rank.
	// Otherwise Rank 0 means rank 0.
	Rank, Size int

	// Launcher (LBCOMM_LAUNCHER) names the launcher whose variables to believe
	// when several are nested, such as slurm, openmpi, pmi, torchrun or env;
	// docs/clusters.md has the names. The default, auto, takes the innermost, and
	// none runs the process alone.
	Launcher string

	// Addr (LBCOMM_ADDR) is where the ranks meet: host:port on rank 0's machine,
	// or file:PATH on a file system that all share. Most launchers imply one.
	Addr string

	// Token (LBCOMM_TOKEN) is the job's secret, which every connection must
	// prove. The default comes from the launcher if it has a private channel,
	// else from lbcomm/token in os.UserConfigDir, which is made on first use.
	Token string

	// Transport (LBCOMM_TRANSPORT) is shm, tcp or, by default, auto: shared
	// memory within a node and TCP between nodes.
	Transport string

	// Backend (LBCOMM_BACKEND) carries host memory: builtin, the default, or mpi.
	Backend string

	// GPUBackend (LBCOMM_GPU_BACKEND) carries device memory: builtin, the default, or nccl.
	GPUBackend string

	// HostID (LBCOMM_HOST_ID) is equal on the ranks of one node. The default is
	// the host name with the kernel's boot id.
	HostID string

	// Iface (LBCOMM_IFACE) limits the interfaces whose addresses are given to
	// other machines, in the syntax of NCCL_SOCKET_IFNAME: "ib", "=eth1,eth2",
	// "^docker". By default a rank uses the one that led to the rendezvous.
	Iface string

	// Ports (LBCOMM_PORTS) confines the ranks' listeners to a range such as
	// "50000-50100". By default the system chooses.
	Ports string

	// TLS (LBCOMM_TLS) encrypts the built-in engine's traffic between nodes. It
	// needs no certificates: the token authenticates the sessions.
	TLS bool

	// Timeout (LBCOMM_TIMEOUT) limits any call, Init included. The default is
	// 30 minutes; a negative value means no limit.
	Timeout time.Duration

	// WarnAfter (LBCOMM_WARN_AFTER) is how long a call waits before it logs whom
	// it is waiting for. The default is 60 s; a negative value means never.
	WarnAfter time.Duration

	// Reproducible (LBCOMM_REPRODUCIBLE) makes every sum equal the plain loop
	// over the ranks in order, whatever the size, transport, node layout or device.
	Reproducible bool

	// Algorithm (LBCOMM_ALGORITHM) overrides the choice of schedule, for
	// experiments, in the collectives to which the named one applies. The default
	// is auto; docs/algorithms.md has the names.
	Algorithm string

	// Trace (LBCOMM_TRACE) names a file that is to record every call of every
	// rank, for Perfetto and `lbcomm report`. In it %r stands for the rank and %h
	// for the host. Either all ranks set it, or none.
	Trace string

	// Logger receives warnings and diagnostics. The default writes to standard
	// error, from the level in LBCOMM_LOG: debug, info, warn (the default), error or off.
	Logger *zap.Logger
}
