// Package iface chooses the addresses at which other machines can reach this
// one. All but Allowed and Candidates are pure functions.
package iface

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
)

// Interface is a running network interface, with its addresses other than link-local ones.
type Interface struct {
	Name  string
	Addrs []netip.Addr
}

// Allowed lists this machine's interfaces that have an address and pass Filter.
func Allowed(pattern string) ([]Interface, error) {
	all, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var found []Interface
	for _, i := range all {
		if i.Flags&net.FlagRunning == 0 {
			continue
		}
		nets, err := i.Addrs()
		if err != nil {
			return nil, err
		}
		var addrs []netip.Addr
		for _, n := range nets {
			if p, err := netip.ParsePrefix(n.String()); err == nil && !p.Addr().IsLinkLocalUnicast() {
				addrs = append(addrs, p.Addr())
			}
		}
		if addrs != nil {
			found = append(found, Interface{i.Name, addrs})
		}
	}
	return Filter(found, pattern)
}

var errOnlyLoopback = errors.New("the job spans machines, but this rank has only loopback addresses to offer: " +
	"set LBCOMM_IFACE to an interface that the others can reach")

// Candidates returns the external addresses of the Allowed interfaces, for
// when nothing is known of the network yet.
func Candidates(pattern string) ([]netip.Addr, error) {
	allowed, err := Allowed(pattern)
	if err != nil {
		return nil, err
	}
	if addrs := external(allowed); len(addrs) > 0 {
		return addrs, nil
	}
	return nil, errOnlyLoopback
}

// Filter keeps the interfaces that match a pattern in the syntax of
// NCCL_SOCKET_IFNAME: prefixes separated by commas, after "^" to exclude them
// and "=" to match whole names. The empty pattern keeps all.
func Filter(all []Interface, pattern string) ([]Interface, error) {
	if pattern == "" {
		return all, nil
	}
	list, exclude := strings.CutPrefix(pattern, "^")
	list, exact := strings.CutPrefix(strings.TrimSpace(list), "=")
	words := strings.Fields(strings.ReplaceAll(list, ",", " "))
	var kept []Interface
	var names []string
	for _, i := range all {
		names = append(names, i.Name)
		if named(i, words, exact) != exclude {
			kept = append(kept, i)
		}
	}
	if kept == nil {
		return nil, fmt.Errorf("LBCOMM_IFACE=%q matches none of the running interfaces (%s)", pattern, strings.Join(names, ", "))
	}
	return kept, nil
}

func named(i Interface, words []string, exact bool) bool {
	return slices.ContainsFunc(words, func(word string) bool { return i.Name == word || !exact && strings.HasPrefix(i.Name, word) })
}

// external returns every address that another machine might reach. Those of
// bridges for containers and virtual machines, which repeat on every host, come last.
func external(all []Interface) []netip.Addr {
	var addrs, bridged []netip.Addr
	for _, i := range all {
		if named(i, []string{"docker", "virbr", "br-", "veth", "cni", "podman"}, false) {
			bridged = append(bridged, i.Addrs...)
		} else {
			addrs = append(addrs, i.Addrs...)
		}
	}
	return slices.DeleteFunc(append(addrs, bridged...), netip.Addr.IsLoopback)
}

// Advertise returns the addresses to give to ranks on other machines. Those
// that have proven to carry traffic are taken, if allowed; otherwise the first
// allowed one is. If all are of one family, their interface adds one of the other.
func Advertise(allowed []Interface, proven []netip.Addr) ([]netip.Addr, error) {
	usable := external(allowed)
	if len(usable) == 0 {
		return nil, errOnlyLoopback
	}
	addrs := slices.DeleteFunc(slices.Clone(proven), func(a netip.Addr) bool { return !slices.Contains(usable, a) })
	if len(addrs) == 0 {
		addrs = []netip.Addr{usable[0]}
	}
	home := slices.IndexFunc(allowed, func(i Interface) bool { return slices.Contains(i.Addrs, addrs[0]) })
	for _, a := range external(allowed[home : home+1]) {
		if !slices.ContainsFunc(addrs, func(b netip.Addr) bool { return a.Is4() == b.Is4() }) {
			addrs = append(addrs, a)
		}
	}
	return addrs, nil
}

// Order returns a peer's advertised addresses in the order to dial them: those
// of a family that both ranks have, the peer's proven family first, and within
// a family the one nearest to an address of mine.
func Order(theirs, mine []netip.Addr) []netip.Addr {
	merit := func(a netip.Addr) (best int) {
		for _, b := range mine {
			if a.Is4() == b.Is4() {
				best = max(best, 1+commonBits(a, b))
			}
		}
		if best > 0 && a.Is4() == theirs[0].Is4() {
			best += 128
		}
		return best
	}
	return slices.SortedStableFunc(slices.Values(theirs), func(a, b netip.Addr) int { return cmp.Compare(merit(b), merit(a)) })
}

// commonBits counts the leading bits that two addresses of one family share.
func commonBits(a, b netip.Addr) int {
	bits := a.BitLen()
	for bits > 0 && !netip.PrefixFrom(a, bits).Contains(b) {
		bits--
	}
	return bits
}
