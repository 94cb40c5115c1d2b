//go:build !linux

package lbcomm

func affinity() func(cpu int) bool { return nil }
