// The kernels behind device collectives. None of them waits for anything.
// kernels.go lays out their arguments.

#include "numbers.cuh"

// A Batch holds one job for each blockIdx.y. A job is a run of words: its count
// of elements, how many of them precede the first 16-byte vector, the sources'
// addresses, and the targets'. With a pitch it lists one source, and the others
// follow it at that distance.
struct Batch {
  u64 op, sources, targets, pitch;
  u64 ranks;     // what an average of floats is divided by
  u64 guards;    // so many of the last words are addresses of guards; see guard.go
  u64 refusals;  // the address of a count of the blocks that a guard has stopped
  u64 words[256];
};

struct Job {
  const Batch &batch;
  const u64 *words;
  unsigned listed;  // how many sources have a word

  __device__ Job(const Batch &b) : batch(b), listed(b.pitch ? 1 : b.sources) {
    words = b.words + blockIdx.y * (2 + listed + unsigned(b.targets));
  }
  __device__ u64 count() const { return words[0]; }
  __device__ u64 head() const { return words[1]; }
  __device__ u64 source(unsigned k) const { return words[2 + (batch.pitch ? 0 : k)] + k * batch.pitch; }
  __device__ u64 target(unsigned k) const { return words[2 + listed + k]; }
};

template <typename T, int N> struct alignas(N * sizeof(T)) Vector { T lanes[N]; };

// Streaming stores gain a hundredth where there are many targets, and lose it where there are few.
template <typename V> __device__ void store(u64 address, const V &v, unsigned targets) {
  if constexpr (sizeof(V) == sizeof(uint4)) {
    if (targets > 2) return __stcs(&at<uint4>(address), reinterpret_cast<const uint4 &>(v));
  }
  at<V>(address) = v;
}

// Folds N elements of every source, in order, and stores them to every target.
// All loads precede the first store, so a target may be a source.
template <typename T, int N> __device__ void fold(const Job &job, u64 offset) {
  typedef Vector<T, N> V;
  typedef decltype(widen(T())) Wide;
  const unsigned op = job.batch.op, sources = job.batch.sources, targets = job.batch.targets;
  Wide total[N], next[N];
  V v = at<V>(job.source(0) + offset);
  EACH total[i] = widen(v.lanes[i]);
#pragma unroll 1
  for (unsigned k = 1; k < sources; k++) {
    v = at<V>(job.source(k) + offset);
    EACH next[i] = widen(v.lanes[i]);
    accumulate(op, total, next);
  }
  if constexpr (!isInteger<Wide>) {
    if (op == Avg) { EACH total[i] /= Wide(job.batch.ranks); }
  }
  EACH narrow(v.lanes[i], total[i]);
#pragma unroll 1
  for (unsigned k = 0; k < targets; k++) store(job.target(k) + offset, v, targets);
}

// Averages one integer without overflow, by adding quotients and remainders apart.
template <typename T> __device__ void average(const Job &job, u64 offset) {
  typedef decltype(T() + 0) Wide;
  const Wide n = job.batch.sources;
  Wide quotient = 0, remainder = 0;
#pragma unroll 1
  for (unsigned k = 0; k < n; k++) {
    Wide x = at<T>(job.source(k) + offset);
    quotient += x / n;
    remainder += x % n;
    quotient += remainder / n;
    remainder %= n;
  }
  if constexpr (Wide(-1) < Wide(1)) {
    // Truncation is toward zero, so the remainder must have the sum's sign.
    if (quotient > 0 && remainder < 0) quotient--;
    else if (quotient < 0 && remainder > 0) quotient++;
  }
#pragma unroll 1
  for (unsigned k = 0; k < job.batch.targets; k++) at<T>(job.target(k) + offset) = quotient;
}

__device__ inline u64 thread() { return u64(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ inline u64 threads() { return u64(gridDim.x) * blockDim.x; }

template <typename T> __device__ void combine(const Batch &batch) {
  constexpr int N = 16 / sizeof(T);
  const Job job(batch);
  const u64 count = job.count(), head = job.head(), vectors = (count - head) / N;
  if constexpr (isInteger<decltype(widen(T()))>) {
    if (batch.op == Avg) {
      for (u64 i = thread(); i < count; i += threads()) average<T>(job, i * sizeof(T));
      return;
    }
  }
  for (u64 i = thread(); i < vectors; i += threads()) fold<T, N>(job, (head + i * N) * sizeof(T));
  for (u64 i = thread(); i < count - vectors * N; i += threads()) fold<T, 1>(job, (i < head ? i : i + vectors * N) * sizeof(T));
}

// Reports whether any guard has been revoked. Thread k looks at guard k. The load is volatile,
// so that a revocation also stops the later blocks of a kernel that has started. Meanwhile the
// block's first data is fetched, which hides that load's latency.
template <typename T> __device__ bool isRevoked(const Batch &batch) {
  const Job job(batch);
  const u64 first = job.head() + thread() * (16 / sizeof(T));
  if (first < job.count()) asm volatile("prefetch.global.L2 [%0];" ::"l"(job.source(0) + first * sizeof(T)));
  return __syncthreads_or(threadIdx.x < batch.guards && at<volatile unsigned>(batch.words[255 - threadIdx.x]) == 0);
}

template <typename T> __device__ void guarded(const Batch &batch) {
  if (!batch.guards || !isRevoked<T>(batch)) combine<T>(batch);
  else if (threadIdx.x == 0) atomicAdd(&at<unsigned>(batch.refusals), 1);
}

#define COMBINE(name, T) \
  extern "C" __global__ void __launch_bounds__(256) combine_##name(const __grid_constant__ Batch batch) { guarded<T>(batch); }

COMBINE(int8, signed char)
COMBINE(int16, short)
COMBINE(int32, int)
COMBINE(int64, long long)
COMBINE(uint8, unsigned char)
COMBINE(uint16, unsigned short)
COMBINE(uint32, unsigned)
COMBINE(uint64, u64)
COMBINE(float16, Float16)
COMBINE(bfloat16, BFloat16)
COMBINE(float32, float)
COMBINE(float64, double)
