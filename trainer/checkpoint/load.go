package checkpoint

import (
	"cmp"
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
)

// Load fills the entries of s from the checkpoint at path: a directory, or one .safetensors file.
// Any layout and number of ranks may have saved it. Names that s lacks are ignored, and each that
// it has must be there.
//
// Load converts among the float types, and transposes nothing. A tensor of shape [n] fits a 1×n
// matrix, and one of more than two dimensions keeps its first and flattens the rest. Device
// matrices are filled after the work on their streams, and before Load returns.
//
// After an error the values are unchanged. So are the matrices if a name, a shape or a file's
// header was at fault; after a wrong checksum or a failed read their content is undefined.
func Load(ctx context.Context, c *engine.Comm, path string, s State) error {
	return load(ctx, c, path, s, chunkBytes)
}

func load(ctx context.Context, comm *engine.Comm, path string, s State, chunkBytes int) error {
	c := &collective{ctx: ctx, comm: comm, op: "checkpoint.Load", chunkBytes: chunkBytes}
	return c.run(path, s, func(path string, own contents) error {
		tensors, err := c.findTensors(path, own.entries)
		if err != nil {
			return err
		}
		c.setWhole(own.entries, false)
		return c.fillEntries(own.entries, func() error {
			l := loader{dealer: dealer{collective: c}}
			return l.run(tensors)
		})
	})
}

// findTensors returns the tensors that any rank wants, in the order of their files, once all
// ranks know that they fit.
func (c *collective) findTensors(path string, entries []*entry) ([]*tensor, error) {
	tensors, err := c.catalog(entries, func(e *entry) description { return description{Name: e.Name} })
	if err != nil {
		return nil, err
	}
	records, err := onRoot(c, func() ([]record, error) {
		records := make([]record, len(tensors))
		for i, t := range tensors {
			records[i].Name = t.Name
		}
		return records, locate(path, records)
	})
	if err != nil {
		return nil, err
	}
	for i, t := range tensors {
		t.record = records[i]
		if t.mine != nil && err == nil {
			err = t.mine.expect(t.record)
		}
	}
	if err == nil {
		err = syncStreams(c.ctx, entries) // an upload would wait for them too, but without a deadline
	}
	slices.SortStableFunc(tensors, func(a, b *tensor) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Offset, b.Offset)) })
	return tensors, c.conclude(err)
}
