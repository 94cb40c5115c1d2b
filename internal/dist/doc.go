// Package dist moves and multiplies matrices that are dealt over process grids, whatever
// their element type and wherever their memory lies. Packages grid and matrix check the
// user's arguments and give it typed, public names.
//
// It has four levels:
//
//   - Layout algebra (layout.go, share.go) says which elements a rank holds.
//   - Routes (route.go) say who sends which of them to whom, and schemes (scheme.go) which
//     form of SUMMA to use. Both are pure functions of facts that all ranks share.
//   - The exchanger (exchange.go) moves the elements, and summa.go multiplies them.
//   - A [Call] runs that work on the communicator of its grid, or of several (union.go).
package dist
