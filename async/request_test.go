package async_test

import (
	"errors"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/lbcomm/lbcomm/async"
	"github.com/lbcomm/lbcomm/internal/testing/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

var errFirst, errSecond = errors.New("first"), errors.New("second")

// gated returns a request that ends with what its gate is sent. In a synctest
// bubble, waiting for one that never ends fails the test at once.
func gated() (*async.Request, chan<- error) {
	gate := make(chan error, 1)
	return async.Go(func() error { return <-gate }), gate
}

func TestRequestEndsIfItsGoroutineExits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.ErrorContains(t, async.Go(func() error { runtime.Goexit(); return nil }).Wait(), "without returning")
	})
}

func TestRequestEndsOnceAndForAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, gate := gated()
		done, err := r.Test()
		require.False(t, done)
		require.NoError(t, err)

		gate <- errFirst
		<-r.Done()
		for range 2 {
			done, err = r.Test()
			require.True(t, done)
			require.Same(t, errFirst, err)
			require.Same(t, errFirst, r.Wait())
		}
	})
}

func TestNilAndZeroRequestsHaveEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, r := range []*async.Request{nil, {}} {
			<-r.Done()
			done, err := r.Test()
			require.True(t, done)
			require.NoError(t, errors.Join(err, r.Wait()))
		}
	})
}

func TestWaitAllOutlastsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failed := async.Go(func() error { return errFirst })
		slow, gate := gated()
		all := async.Go(func() error { return async.WaitAll(failed, nil, failed, slow) })
		synctest.Wait()
		done, _ := all.Test()
		require.False(t, done)

		gate <- errSecond
		require.EqualError(t, all.Wait(), "first\nsecond")
		require.ErrorIs(t, all.Wait(), errSecond)
		require.Same(t, errFirst, async.WaitAll(failed, failed))
		require.NoError(t, async.WaitAll())
	})
}

func TestWaitAny(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		never, release := gated()
		defer close(release)
		// More requests than one select statement can take.
		reqs := make([]*async.Request, 70_000)
		for i := range reqs[1:] {
			reqs[1+i] = never
		}
		last, gate := gated()
		reqs = append(reqs, last)
		go func() {
			synctest.Wait()
			gate <- errFirst
		}()
		for range 2 {
			i, err := async.WaitAny(reqs...)
			require.Equal(t, len(reqs)-1, i)
			require.Same(t, errFirst, err)
		}

		i, err := async.WaitAny(nil, nil)
		require.Equal(t, -1, i)
		require.NoError(t, err)
	})
}
