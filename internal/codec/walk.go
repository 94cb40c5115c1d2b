package codec

// A Stop is asked now and then while a value is encoded or decoded, and ends that
// by returning an error. It cannot interrupt a marshaler.
type Stop func() error

// stopEvery is how many parts of a value pass between two questions.
const stopEvery = 1024

// A walk is what encoding and decoding share: how deep they are, and when to stop.
type walk struct {
	stop  Stop
	parts int
	depth int
}

// visit comes before each part of the value.
func (w *walk) visit(n *node) error {
	w.parts++
	if w.parts%stopEvery == 0 || n.marshaler != nil {
		return w.stop()
	}
	return nil
}
