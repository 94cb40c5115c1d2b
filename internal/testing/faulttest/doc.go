// Package faulttest tests engine's promises on failure from the outside, between
// real processes on Linux. It has only tests.
package faulttest
