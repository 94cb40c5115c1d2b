// Kernels as a user would write them. kernels.go has their twins for the fake GPU.

// Fills x with value, but only after some time.
extern "C" __global__ void fill_late(float *x, int n, float value, long long nanoseconds) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do {
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  } while (now - start < nanoseconds);
  for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] = value;
}

// Its parameters need padding.
extern "C" __global__ void scale(int n, float *x, float factor) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) x[i] *= factor;
}
