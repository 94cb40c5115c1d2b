package checkpoint

import (
	"iter"
	"slices"
)

// fill gives every rank its wanted entries from the verified copies. source says whether
// some of those are this rank's.
func (r *restorer) fill(copies map[string]*tensor, source bool) error {
	wanted := r.wanted
	if source && r.inPlace {
		wanted = nil
	}
	err := each(wanted, func(e *entry) error {
		return e.expect(record{description: copies[e.Name].description, File: "the old state"})
	})
	if err == nil {
		err = syncStreams(r.ctx, wanted) // an upload would wait for them too, but without a deadline
	}
	if err := r.conclude(err); err != nil {
		return err
	}

	var local, remote []*entry
	for _, e := range wanted {
		if own := copies[e.Name].mine; own != nil && own.region == e.region {
			local = append(local, e)
		} else {
			remote = append(remote, e)
		}
	}
	missing, err := r.catalog(remote, func(e *entry) description { return copies[e.Name].description })
	if err != nil {
		return err
	}
	if !source {
		r.setWhole(wanted, false)
	}
	return r.fillEntries(wanted, func() error {
		var read, converted buffer
		if err := each(local, func(e *entry) error { return r.copyEntry(e, copies[e.Name].mine, &read, &converted) }); err != nil {
			return err
		}
		return r.fetch(missing, copies)
	})
}

// copyEntry copies between two entries of this rank that have the same region.
func (r *restorer) copyEntry(dst, src *entry, read, converted *buffer) error {
	return r.readAll(src, read, func(in interval, data []byte) error {
		return dst.part.write(in, data, src.Type, converted)
	})
}

// fetch fills the missing tensors from the copies. Each chunk has an agent among the ranks that
// miss it, which assembles it as for a Save and deals it out as in a Load.
func (r *restorer) fetch(missing []*tensor, copies map[string]*tensor) error {
	rank := r.comm.Rank()
	to := newSchedule(missing, r.comm.Size(), r.sharedPieces)
	from := make(schedule, len(to))
	for agent, tasks := range to {
		for _, t := range tasks {
			from[agent] = append(from[agent], &task{tensor: copies[t.Name], interval: t.interval})
		}
	}
	if err := to.findHoldings(r.collective); err != nil {
		return err
	}
	a, err := r.newAssembler(from)
	if err != nil {
		return err
	}
	a.trusted = true
	for i, t := range a.tasks {
		markUnneeded(t.holdings, to[rank][i].holdings)
	}
	if err := a.chooseSenders(); err != nil {
		return err
	}

	// Both schedules cut the same chunks, so their rounds correspond. A rank may have more in one.
	nextIn, stopIn := iter.Pull(from.rounds(rank, r.chunkBytes))
	defer stopIn()
	nextOut, stopOut := iter.Pull(to.rounds(rank, r.chunkBytes))
	defer stopOut()
	d := dealer{collective: r.collective}
	for {
		in, moreIn := nextIn()
		out, moreOut := nextOut()
		if !moreIn && !moreOut {
			return nil
		}
		data, err := a.round(in)
		if err == nil && out.own.task != nil {
			copy(inPlace(out.own), data)
			err = d.deal(out.own, out.own.window(data))
		}
		if err == nil {
			err = d.receive(out.others)
		}
		if err != nil {
			return err
		}
	}
}

// markUnneeded spares an agent the rest of a tensor, if each wanted region is held as it is.
func markUnneeded(held, wanted []holding) {
	position := make(map[region]int, len(held))
	for i, h := range held {
		position[h.region] = i
	}
	irregular := func(w holding) bool {
		_, found := position[w.region]
		return !found
	}
	if slices.ContainsFunc(wanted, irregular) {
		return
	}
	for i := range held {
		held[i].unneeded = true
	}
	for _, w := range wanted {
		held[position[w.region]].unneeded = false
	}
}
