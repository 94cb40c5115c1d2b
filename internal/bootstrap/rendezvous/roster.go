package rendezvous

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lbcomm/lbcomm/internal/fault"
	"github.com/lbcomm/lbcomm/internal/vote"
)

// The words for ranks of different jobs.
const (
	jobIDName     = "the launcher's job id"
	sharedAddress = ": concurrent jobs need an LBCOMM_ADDR each"
)

// entry is what the coordinator has heard from one process.
type entry struct {
	Registration
	contact *Contact
}

func (e *entry) String() string { return fmt.Sprintf("pid %d on %s", e.PID, e.Machine.Name) }

// roster holds the first process to claim each rank. Its methods do no I/O.
type roster map[int]*entry

func (r roster) ranks() []int { return slices.Sorted(maps.Keys(r)) }

// awaited lists the ranks that the rendezvous is waiting for: those that have
// not registered or, once all have, those that have not sent a contact.
func (r roster) awaited(size int) []int {
	var absent, slow []int
	for rank := range size {
		if e := r[rank]; e == nil {
			absent = append(absent, rank)
		} else if e.contact == nil {
			slow = append(slow, rank)
		}
	}
	if absent != nil {
		return absent
	}
	return slow
}

// disagreement finds the first setting whose value differs between ranks.
func (r roster) disagreement() *failure {
	ranks := r.ranks()
	launched := slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { return r[rank].JobID == "" })
	if f := r.compare(launched, jobIDName, func(e *entry) string { return e.JobID }); f != nil {
		f.Text += sharedAddress
		return f
	}
	if f := r.compare(ranks, "Size", func(e *entry) string { return strconv.Itoa(e.Size) }); f != nil {
		return f
	}
	for _, setting := range r[ranks[0]].Agreed {
		value := func(e *entry) string {
			for _, s := range e.Agreed {
				if s.Name == setting.Name {
					return s.Value
				}
			}
			return ""
		}
		if f := r.compare(ranks, setting.Name, value); f != nil {
			return f
		}
	}
	return nil
}

func (r roster) compare(ranks []int, name string, value func(*entry) string) *failure {
	values := make([]string, len(ranks))
	for i, rank := range ranks {
		values[i] = value(r[rank])
	}
	d := vote.Count(values, func(i int) int { return ranks[i] })
	if d == nil {
		return nil
	}
	factions := make([]string, len(d.Factions))
	for i, f := range d.Factions {
		factions[i] = fmt.Sprintf("%q on %s", values[f.First], fault.RankList(f.Ranks))
	}
	return failf(fault.Mismatch, d.Blamed, "%s must be the same on all ranks, but is %s", name, strings.Join(factions, " and "))
}

// table describes a job whose ranks have all sent their contacts.
func (r roster) table() *Table {
	t := &Table{Members: make([]Member, len(r))}
	nodes, hosts := map[string]int{}, map[string]int{}
	for rank := range t.Members {
		e := r[rank]
		host := Host{intern(nodes, e.Machine.ID), e.Machine.Name, e.Machine.Stack, e.contact.Addrs}
		index := intern(hosts, fmt.Sprint(host))
		if index == len(t.Hosts) {
			t.Hosts = append(t.Hosts, host)
		}
		t.Members[rank] = Member{index, e.Process, e.PID, e.Machine.PIDs, e.Threads, e.contact.Port}
	}
	return t
}

// intern numbers keys in the order in which they first appear.
func intern(numbers map[string]int, key string) int {
	if _, ok := numbers[key]; !ok {
		numbers[key] = len(numbers)
	}
	return numbers[key]
}
