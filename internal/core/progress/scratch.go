package progress

// takeScratch gives memory to a running collective. The groups share it, so a
// rank holds as many buffers as it has run collectives at once.
func (e *Endpoint) takeScratch(size int) []byte {
	if last := len(e.scratch) - 1; last >= 0 {
		spare := e.scratch[last]
		e.scratch = e.scratch[:last]
		if len(spare) >= size {
			return spare
		}
	}
	return make([]byte, 1<<sizeClass(size))
}

func (e *Endpoint) releaseScratch(o *op) {
	if o.scratch != nil {
		e.scratch, o.scratch = append(e.scratch, o.scratch), nil
	}
}
