package engine

// Blocks places one block for each rank in a buffer, in elements. With nil
// Offsets the blocks are packed in rank order. Blocks that are received must not
// overlap. A call keeps no reference to either slice.
type Blocks struct{ Counts, Offsets []int }
