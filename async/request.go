// Package async holds the requests that non-blocking calls return.
//
// A request advances in the background whether or not anyone waits for it. Its
// buffers belong to the library until it has ended. All methods are safe for
// concurrent use and may be repeated; a nil request has ended without error.
package async

import (
	"errors"
	"reflect"
	"slices"

	"github.com/lbcomm/lbcomm/internal/future"
)

// Request is an operation in progress.
type Request future.Future

var ended = future.Completed(nil)

func (r *Request) future() *future.Future {
	if r == nil {
		return ended
	}
	return (*future.Future)(r)
}

var errGoexit = errors.New("async: the function ended its goroutine without returning")

// Go runs f on a new goroutine, and returns a request that ends with its result,
// or with an error if f calls runtime.Goexit.
func Go(f func() error) *Request {
	result := new(future.Future)
	result.Start(new(future.State))
	go func() {
		err := errGoexit
		defer func() {
			if p := recover(); p != nil {
				panic(p) // before a waiter can exit the program and hide it
			}
			result.Complete(err)
		}()
		err = f()
	}()
	return (*Request)(result)
}

// Wait blocks until the request ends, and returns its error. The context that
// started the request can cancel it.
func (r *Request) Wait() error { return r.future().Wait() }

// Test reports, without blocking, whether the request has ended, and its error.
func (r *Request) Test() (done bool, err error) { return r.future().Test() }

// Done returns a channel that is closed when the request ends.
func (r *Request) Done() <-chan struct{} { return r.future().Done() }

// WaitAll waits for all requests, even after one fails, and joins their errors,
// each cause once. Nil requests are skipped.
func WaitAll(reqs ...*Request) error {
	var errs []error
	for _, r := range reqs {
		err := r.Wait()
		// One failure ends many requests, and is reported once.
		if err != nil && !slices.ContainsFunc(errs, func(seen error) bool { return errors.Is(seen, err) }) {
			errs = append(errs, err)
		}
	}
	if len(errs) == 1 {
		return errs[0]
	}
	return errors.Join(errs...)
}

// maxSelect is one less than the most cases that reflect.Select takes.
const maxSelect = 1<<16 - 1

// WaitAny waits until one of the requests has ended, and returns its index and
// error. Set that entry to nil before waiting for the next. If all are nil, it
// returns -1.
func WaitAny(reqs ...*Request) (int, error) {
	var pending []int
	for i, r := range reqs {
		if r == nil {
			continue
		}
		if r.future().IsComplete() {
			return i, r.Wait()
		}
		pending = append(pending, i)
	}
	if len(pending) == 0 {
		return -1, nil
	}
	first := make(chan int, len(pending)/maxSelect+1)
	stop := make(chan struct{})
	defer close(stop)
	for batch := range slices.Chunk(pending, maxSelect) {
		go func(cases []reflect.SelectCase) {
			if chosen, _, _ := reflect.Select(cases); chosen < len(batch) {
				first <- batch[chosen]
			}
		}(selectCases(reqs, batch, stop))
	}
	i := <-first
	return i, reqs[i].Wait()
}

func selectCases(reqs []*Request, batch []int, stop <-chan struct{}) []reflect.SelectCase {
	receive := func(ch <-chan struct{}) reflect.SelectCase {
		return reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(ch)}
	}
	cases := make([]reflect.SelectCase, 0, len(batch)+1)
	for _, i := range batch {
		cases = append(cases, receive(reqs[i].Done()))
	}
	return append(cases, receive(stop))
}
