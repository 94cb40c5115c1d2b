// Preloaded, this makes MKL run its kernels for Intel's processors on any other's too.
int mkl_serv_intel_cpu_true(void) { return 1; }
