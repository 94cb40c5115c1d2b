package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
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
	return c.run(dir, s, func(dir string, own contents) error {
		plan, err := c.planSave(own)
		if err != nil {
			return err
		}
		tx := &transaction{fsys: fsys, dir: dir}
		if err := c.saveIn(tx, plan); err != nil {
			if comm.Rank() == root {
				tx.rollBack(comm.Err() == nil)
			}
			return err
		}
		c.setWhole(own.entries, true) // also in a replacement that the program has filled by itself
		for _, tasks := range plan {
			for _, t := range tasks {
				c.share(t.tensor)
			}
		}
		return nil
	})
}

// planSave gives each tensor one writer.
func (c *collective) planSave(own contents) (schedule, error) {
	err := c.conclude(cmp.Or(own.torn, each(own.entries, func(e *entry) error { return e.encode(c.ctx) })))
	if err != nil {
		return nil, err
	}
	tensors, err := c.catalog(own.entries, (*entry).describe)
	if err != nil {
		return nil, err
	}
	// The format allows no gaps, so only this order aligns every tensor for readers that map the file.
	slices.SortStableFunc(tensors, func(a, b *tensor) int { return cmp.Compare(b.Type.Size(), a.Type.Size()) })
	return newSchedule(tensors, c.comm.Size(), onePiece), nil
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
		own, err = c.writeFile(tx, plan)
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

// writeFile writes this rank's file, if it has one, and serves the other writers.
func (c *collective) writeFile(tx *transaction, plan schedule) (summary fileSummary, err error) {
	a, err := c.newAssembler(plan)
	if err != nil {
		return summary, err
	}
	var file *tensorFile
	if len(a.tasks) > 0 {
		file, err = createTensorFile(tx.fsys, filepath.Join(tx.dir, a.tasks[0].File), a.tasks)
		if err != nil {
			return summary, err
		}
		defer file.discardUnlessFinished()
	}
	err = a.run(func(t *task, data []byte) error {
		t.Sum.add(data)
		return file.append(data)
	})
	if errors.As(err, new(gapError)) {
		return summary, invalid("%v; the communicator must have all ranks that hold a part of it", err)
	}
	if err != nil || file == nil {
		return summary, err
	}
	return file.finish()
}
