// Package iface chooses the addresses at which other machines can reach this
// one. All but Allowed are pure functions.
package iface

import (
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
		matches := func(word string) bool { return i.Name == word || !exact && strings.HasPrefix(i.Name, word) }
		if slices.ContainsFunc(words, matches) != exclude {
			kept = append(kept, i)
		}
	}
	if kept == nil {
		return nil, fmt.Errorf("LBCOMM_IFACE=%q matches none of the running interfaces (%s)", pattern, strings.Join(names, ", "))
	}
	return kept, nil
}

// External returns every address that another machine might reach.
func External(all []Interface) []netip.Addr {
	var addrs []netip.Addr
	for _, i := range all {
		addrs = append(addrs, i.Addrs...)
	}
	return slices.DeleteFunc(addrs, netip.Addr.IsLoopback)
}

// Advertise returns the addresses to give to ranks on other machines, at most
// one of each family. Proven is an address that has carried traffic between
// this machine and another: its interface wins if it is among those allowed.
func Advertise(allowed []Interface, proven netip.Addr) ([]netip.Addr, error) {
	var addrs []netip.Addr
	for _, i := range allowed {
		external := External([]Interface{i})
		if slices.Contains(external, proven) {
			addrs = slices.Insert(external, 0, proven)
			break
		}
		if len(addrs) == 0 {
			addrs = external
		}
	}
	if len(addrs) == 0 {
		return nil, fmt.Errorf("the job spans machines, but this rank has only loopback addresses to offer: set LBCOMM_IFACE to an interface that the others can reach")
	}
	first := addrs[0]
	if other := slices.IndexFunc(addrs, func(a netip.Addr) bool { return a.Is4() != first.Is4() }); other > 0 {
		return []netip.Addr{first, addrs[other]}, nil
	}
	return addrs[:1], nil
}
