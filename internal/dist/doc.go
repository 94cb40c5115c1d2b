// Package dist moves, multiplies and reduces matrices that are dealt over process grids, whatever
// their element type and wherever their memory lies. Packages grid and matrix check the
// user's arguments and give it typed, public names.
//
// It has four levels:
//
//   - Layout algebra (layout.go, share.go) says which elements a rank holds, and which it has
//     in common with another (lattice.go).
//   - Routes (route.go) say who sends which of them to whom, tiles (tile.go) in which round, and
//     schemes (scheme.go) which form of SUMMA to use. All are pure functions of facts that all
//     ranks share.
//   - The exchanger (exchange.go) moves the elements, summa.go multiplies them, and reduce.go
//     reduces them.
//   - A [Call] runs that work on the communicator of its grid, or of several (union.go).
package dist
