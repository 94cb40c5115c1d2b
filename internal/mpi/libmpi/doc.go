// Package libmpi calls the site's MPI, version 3 or later. It is empty without
// the build tag mpi, and takes its compiler flags from CC=mpicc.
//
// Lengths are in bytes unless a reduction gives the type, and a call's counts and
// offsets must fit a C int.
package libmpi
