package checkpoint

import (
	"cmp"
	"context"
	"slices"

	"github.com/lbcomm/lbcomm/engine"
	"github.com/lbcomm/lbcomm/lbcomm"
)

// Save writes the state of all ranks of c to the directory dir, which it makes if need be. It
// replaces the checkpoint there whole, and leaves other files alone. When it returns nil, the new
// checkpoint is on disk. Whenever it fails or is killed, dir holds the earlier checkpoint whole,
// or if only its last step was left, the new one.
//
// What several ranks hold is written once. Copies that differ are [engine.ErrMismatch]: matrices
// are compared by their bits, and maps whatever their order. Save follows the work on the
// streams of device matrices.
func Save(ctx context.Context, c *engine.Comm, dir string, s State) error {
	return save(ctx, c, dir, s, disk{}, chunkBytes)
}

func save(ctx context.Context, comm *engine.Comm, dir string, s State, fsys fileSystem, chunkBytes int) error {
	c := &collective{ctx: ctx, comm: comm, op: "checkpoint.Save", chunkBytes: chunkBytes}
	return c.run(dir, s, func(dir string, entries []*entry) error {
		plan, err := c.planSave(entries)
		if err != nil {
			return err
		}
		tx := &transaction{fsys: fsys, dir: dir}
		if err = c.saveIn(tx, plan); err != nil && comm.Rank() == root {
			tx.rollBack(comm.Err() == nil)
		}
		return err
	})
}

// planSave gives each tensor one writer.
func (c *collective) planSave(entries []*entry) (schedule, error) {
	err := c.conclude(each(entries, func(e *entry) error { return e.encode(c.ctx) }))
	if err != nil {
		return nil, err
	}
	tensors, err := c.catalog(entries, func(e *entry) description { return e.description })
	if err != nil {
		return nil, err
	}
	// The format allows no gaps, so only this order aligns every tensor for readers that map the file.
	slices.SortStableFunc(tensors, func(a, b *tensor) int { return cmp.Compare(b.Type.Size(), a.Type.Size()) })
	return newSchedule(tensors, c.comm.Size(), func(*tensor) int { return 1 }), nil
}

func (c *collective) saveIn(tx *transaction, plan schedule) error {
	id, err := onRoot(c, tx.begin)
	if err != nil {
		return err
	}
	writers := slices.DeleteFunc(slices.Clone(plan), func(tasks []*task) bool { return len(tasks) == 0 })
	for i, tasks := range writers {
		name := fileName(id, i, len(writers))
		for _, t := range tasks {
			t.File = name
		}
	}
	var own fileSummary
	err = c.transfer(func() (err error) {
		s := saver{collective: c, plan: plan, tasks: plan[c.comm.Rank()]}
		own, err = s.run(tx.fsys, tx.dir)
		return err
	})
	if err != nil {
		return err
	}
	files, err := lbcomm.Gather(c.ctx, c.comm, own, root)
	if err != nil {
		return err
	}
	if c.comm.Rank() == root {
		files = slices.DeleteFunc(files, func(f fileSummary) bool { return f.Name == "" })
		err = tx.commit(newIndex(plan, files), files)
	}
	return c.conclude(err)
}
