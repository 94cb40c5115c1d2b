// Package mpi is the back end that has the site's MPI carry host memory. Package engine/mpi
// gives it public names, and says which rules it keeps. It is empty without the tag mpi.
package mpi
