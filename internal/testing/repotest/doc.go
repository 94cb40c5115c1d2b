// Package repotest checks the repository as a whole: its layers, its manual, and
// that a module outside it can use it.
package repotest
