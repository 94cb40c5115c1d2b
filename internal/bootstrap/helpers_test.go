package bootstrap

import (
	"context"
	"io"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// ranksOf returns the options of a job's ranks, which meet at a file.
func ranksOf(t testing.TB, n int) []Options {
	addr := "file:" + filepath.Join(t.TempDir(), "rendezvous")
	ranks := make([]Options, n)
	for rank := range ranks {
		ranks[rank] = Options{Rank: rank, Size: n, Addr: addr, Token: "secret of " + t.Name()}
	}
	return ranks
}

// tryJoin joins all the ranks at once.
func tryJoin(ctx context.Context, t testing.TB, ranks []Options) ([]*Job, []error) {
	jobs, errs := make([]*Job, len(ranks)), make([]error, len(ranks))
	var group sync.WaitGroup
	for i, o := range ranks {
		group.Go(func() {
			jobs[i], errs[i] = Join(ctx, o)
			if errs[i] == nil {
				t.Cleanup(func() { jobs[i].Close() })
			}
		})
	}
	group.Wait()
	return jobs, errs
}

func join(t testing.TB, ranks []Options) []*Job {
	jobs, errs := tryJoin(testkit.Context(t), t, ranks)
	for _, err := range errs {
		require.NoError(t, err)
	}
	return jobs
}

func local(t *testing.T, n int) []*Job {
	jobs, err := Local(n, Options{})
	require.NoError(t, err)
	for _, j := range jobs {
		t.Cleanup(func() { j.Close() })
	}
	return jobs
}

// greet serves j with a handler that tells each dialler what it was told.
func greet(j *Job) {
	j.Serve(func(conn net.Conn, from int, route Route, purpose byte) {
		defer conn.Close()
		_, _ = conn.Write([]byte{byte(j.Rank), byte(from), byte(route), purpose})
	})
}

// call dials a rank that greets, checks the greeting, and returns the closed connection.
func call(t *testing.T, j *Job, rank int, route Route) net.Conn {
	conn, err := j.Dial(testkit.Context(t), rank, route, 7)
	require.NoError(t, err)
	defer conn.Close()
	greeting, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Equal(t, []byte{byte(rank), byte(j.Rank), byte(route), 7}, greeting)
	return conn
}
