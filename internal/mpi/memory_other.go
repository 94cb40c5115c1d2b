//go:build mpi && !linux

package mpi

// A memoryOffer offers nothing on this system, so ranks agree by message.
type memoryOffer struct{ _ int }

func offerMemory(int) memoryOffer     { return memoryOffer{} }
func (memoryOffer) withdraw()         {}
func (memoryOffer) accept(int) []byte { return nil }
func unmap([]byte)                    {}
