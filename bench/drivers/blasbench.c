// Times a BLAS's products, by the method that ../training describes.
//
// usage:  blasbench float32:NT:256:10:1024 ...
// output: case,median_us
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROW_MAJOR = 101, NO_TRANS = 111, TRANS = 112, MOST_SAMPLES = 100000 };

void cblas_sgemm(int, int, int, int, int, int, float, const float *, int, const float *, int, float, float *, int);
void cblas_dgemm(int, int, int, int, int, int, double, const double *, int, const double *, int, double, double *, int);

static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}

static void *uniform(size_t count, int bits) {
  void *data = aligned_alloc(64, (count * bits / 8 + 63) / 64 * 64);
  for (size_t i = 0; i < count; i++) {
    if (bits == 32) ((float *)data)[i] = drand48();
    else ((double *)data)[i] = drand48();
  }
  return data;
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

int main(int argc, char **argv) {
  static double seconds[MOST_SAMPLES];
  for (int arg = 1; arg < argc; arg++) {
    int bits, m, n, k;
    char opA, opB;
    if (sscanf(argv[arg], "float%d:%c%c:%d:%d:%d", &bits, &opA, &opB, &m, &n, &k) != 6) {
      fprintf(stderr, "blasbench: %s is no product\n", argv[arg]);
      return 2;
    }
    int tA = opA == 'T' ? TRANS : NO_TRANS, lda = opA == 'T' ? m : k;
    int tB = opB == 'T' ? TRANS : NO_TRANS, ldb = opB == 'T' ? k : n;
    void *a = uniform((size_t)m * k, bits), *b = uniform((size_t)k * n, bits), *c = uniform((size_t)m * n, bits);
    int count = -1; // the first call warms up
    for (double end = 0; count < 3 || (now() < end && count < MOST_SAMPLES); count++) {
      double start = now();
      if (bits == 32) cblas_sgemm(ROW_MAJOR, tA, tB, m, n, k, 1, a, lda, b, ldb, 0, c, n);
      else cblas_dgemm(ROW_MAJOR, tA, tB, m, n, k, 1, a, lda, b, ldb, 0, c, n);
      if (count < 0) end = now() + 0.05;
      else seconds[count] = now() - start;
    }
    qsort(seconds, count, sizeof *seconds, ascending);
    printf("%s,%.3f\n", argv[arg], (seconds[count / 2] + seconds[(count - 1) / 2]) / 2 * 1e6);
    free(a), free(b), free(c);
  }
  return 0;
}
