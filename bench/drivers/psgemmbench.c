// Times ScaLAPACK's float32 product of square matrices, by the method that ../training describes.
//
// usage:  mpiexec -n N psgemmbench GRID_HEIGHT BLOCK gemm:4096
// output: case,median_us
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

void Cblacs_get(int, int, int *);
void Cblacs_gridinit(int *, const char *, int, int);
void Cblacs_gridinfo(int, int *, int *, int *, int *);
int numroc_(int *, int *, int *, int *, int *);
void descinit_(int *, int *, int *, int *, int *, int *, int *, int *, int *, int *);
void psgemm_(const char *, const char *, int *, int *, int *, float *, float *, int *, int *, int *, float *, int *, int *,
             int *, float *, float *, int *, int *, int *);

enum { SAMPLES = 3 };

static float *uniform(size_t count) {
  float *data = malloc(count * sizeof *data);
  for (size_t i = 0; i < count; i++) data[i] = drand48();
  return data;
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

int main(int argc, char **argv) {
  int n, rank, ranks, context, row, col, descriptor[9], info, zero = 0, one = 1;
  if (argc != 4 || sscanf(argv[3], "gemm:%d", &n) != 1) {
    fprintf(stderr, "usage: psgemmbench GRID_HEIGHT BLOCK gemm:SIZE\n");
    return 2;
  }
  MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int height = atoi(argv[1]), width = ranks / height, block = atoi(argv[2]);
  Cblacs_get(-1, 0, &context);
  Cblacs_gridinit(&context, "Col", height, width);
  Cblacs_gridinfo(context, &height, &width, &row, &col);
  int rows = numroc_(&n, &block, &row, &zero, &height), cols = numroc_(&n, &block, &col, &zero, &width);
  descinit_(descriptor, &n, &n, &block, &block, &zero, &zero, &context, &rows, &info);
  if (info != 0) MPI_Abort(MPI_COMM_WORLD, 1);

  size_t count = (size_t)rows * cols;
  float *a = uniform(count), *b = uniform(count), *c = uniform(count), alpha = 1, beta = 0;
  double seconds[1 + SAMPLES]; // the first call warms up
  for (int i = 0; i <= SAMPLES; i++) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    psgemm_("N", "N", &n, &n, &n, &alpha, a, &one, &one, descriptor, b, &one, &one, descriptor, &beta, c, &one, &one, descriptor);
    seconds[i] = MPI_Wtime() - start;
  }
  MPI_Allreduce(MPI_IN_PLACE, seconds, 1 + SAMPLES, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  qsort(seconds + 1, SAMPLES, sizeof *seconds, ascending);
  if (rank == 0) printf("%s,%.3f\n", argv[3], seconds[1 + SAMPLES / 2] * 1e6);
  return MPI_Finalize();
}
