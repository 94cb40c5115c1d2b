// Package jobenv is the contract between `lbcomm run` and the ranks that it
// starts: their environment, and the channel on which it asks what they are doing
// and tells them of the first rank to exit.
package jobenv

// MaxRanks is the size of the largest job.
const MaxRanks = 1 << 16

// Launcher names the launcher whose variables a rank believes. `lbcomm run` unsets it.
const Launcher = "LBCOMM_LAUNCHER"

// The variables that the launcher sets.
const (
	Rank      = "LBCOMM_RANK"
	Size      = "LBCOMM_SIZE"
	LocalRank = "LBCOMM_LOCAL_RANK"
	LocalSize = "LBCOMM_LOCAL_SIZE"

	// Addr is the rendezvous: host:port, or file:PATH.
	Addr = "LBCOMM_ADDR"
	// Token is the job's secret. A job of several nodes may have none.
	Token = "LBCOMM_TOKEN"
	// Trace is the file of --trace.
	Trace = "LBCOMM_TRACE"

	// ListenFD is the number of an inherited descriptor that already listens on
	// Addr. Only rank 0 gets it, only on Unix, and only if the launcher chose Addr.
	ListenFD = "LBCOMM_LISTEN_FD"
	// StatusFD names the inherited socket that ServeStatus answers on, as
	// descriptor:inode. Unix only.
	StatusFD = "LBCOMM_STATUS_FD"
)
