// The kernels that move gradients into and out of buckets. One launch scales and converts
// many matrices. pack.go lays out their argument.

typedef unsigned long long u64;

constexpr int blockThreads = 256, perThread = 8, maxJobs = 64;

// A Job sets one row-major matrix to alpha times another. Strides are in elements.
struct Job {
  u64 dst, src;
  u64 count, cols;  // equal if neither matrix has padding
  u64 dstStride, srcStride;
  u64 firstBlock;  // the jobs' blocks follow each other in the grid
};

struct Batch {
  double alpha;
  u64 len;
  Job jobs[maxJobs];
};

struct BFloat16 { unsigned short bits; };

template <typename T> __device__ T widen(T x) { return x; }
__device__ inline float widen(BFloat16 x) { return __uint_as_float(unsigned(x.bits) << 16); }

template <typename D, typename F> __device__ void narrow(D &out, F x) { out = x; }
template <typename F> __device__ void narrow(BFloat16 &out, F wide) {
  const float x = wide;
  const unsigned u = __float_as_uint(x);
  out.bits = x != x ? u >> 16 | 0x40 : (u + 0x7fff + (u >> 16 & 1)) >> 16;
}

template <typename T> __device__ T *at(u64 address) { return static_cast<T *>(__cvta_global_to_generic(address)); }

template <typename D, typename S> __device__ void scale(const Batch &batch) {
  unsigned low = 0, high = batch.len;
  while (high - low > 1) {
    const unsigned middle = (low + high) / 2;
    (batch.jobs[middle].firstBlock <= blockIdx.x ? low : high) = middle;
  }
  const Job &job = batch.jobs[low];
  D *dst = at<D>(job.dst);
  const S *src = at<S>(job.src);
  using F = decltype(widen(S()));
  const F alpha = batch.alpha;
  const u64 first = (blockIdx.x - job.firstBlock) * (blockThreads * perThread) + threadIdx.x;

  // Gradients lie in a bucket at any alignment, so there are no vector accesses. Instead
  // a thread has all its loads in flight before its first store.
  if (job.cols == job.count && alpha != 0 && first + (perThread - 1) * blockThreads < job.count) {
    S x[perThread];
#pragma unroll
    for (int k = 0; k < perThread; k++) x[k] = src[first + k * blockThreads];
#pragma unroll
    for (int k = 0; k < perThread; k++) narrow(dst[first + k * blockThreads], alpha * widen(x[k]));
    return;
  }
#pragma unroll 1
  for (u64 k = first; k < job.count && k < first + perThread * blockThreads; k += blockThreads) {
    const u64 i = k / job.cols, j = k - i * job.cols;
    narrow(dst[i * job.dstStride + j], alpha == 0 ? F(0) : alpha * widen(src[i * job.srcStride + j]));
  }
}

#define SCALE(name, D, S) \
  extern "C" __global__ void __launch_bounds__(blockThreads) scale_##name(const __grid_constant__ Batch batch) { scale<D, S>(batch); }

SCALE(float32_from_float32, float, float)
SCALE(float64_from_float64, double, double)
SCALE(bfloat16_from_float32, BFloat16, float)
SCALE(bfloat16_from_float64, BFloat16, double)
SCALE(float32_from_bfloat16, float, BFloat16)
SCALE(float64_from_bfloat16, double, BFloat16)
