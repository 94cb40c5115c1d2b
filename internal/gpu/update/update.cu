// The kernels of an optimizer. One launch takes many matrices. update.go lays out their argument.

typedef unsigned long long u64;

constexpr int blockThreads = 256, updatesPerThread = 4, termsPerThread = 64, maxJobs = 48;

// The values of vector.Rule, which has the formulas.
enum Rule { SGD, Momentum, AdamW };

// A Job is one row-major matrix of weights, its gradient, and its packed state. Strides are in elements.
struct Job {
  u64 value, grad, m, v;
  u64 count, cols;  // equal if no matrix has padding
  u64 valueStride, gradStride;
  u64 firstBlock;  // the jobs' blocks follow each other in the grid
  double decay;

  // Returns where element k, counted row by row, lies in a matrix with that stride.
  __device__ u64 index(u64 k, u64 stride) const { return cols == count ? k : k / cols * stride + k % cols; }
};

struct Batch {
  double scale, unusedDecay, rate, beta, gain1, gain2, unbias, eps;
  u64 rule;
  u64 sums;  // one double for each block
  u64 len;
  Job jobs[maxJobs];

  __device__ const Job &jobOfBlock() const {
    unsigned n = 0;
    for (unsigned step = 32; step > 0; step /= 2) {
      if (n + step < len && jobs[n + step].firstBlock <= blockIdx.x) n += step;
    }
    return jobs[n];
  }
};

static_assert(maxJobs <= 64 && sizeof(Batch) <= 4096, "jobOfBlock's steps, and the limit of a kernel's argument");

template <typename T> __device__ T *at(u64 address) { return static_cast<T *>(__cvta_global_to_generic(address)); }

template <typename F> __device__ void update(const Batch &batch) {
  const Job &job = batch.jobOfBlock();
  const F scale = batch.scale, decay = job.decay, rate = batch.rate, beta = batch.beta;
  const F gain1 = batch.gain1, gain2 = batch.gain2, unbias = batch.unbias, eps = batch.eps;
  const unsigned rule = batch.rule;
  const u64 first = (blockIdx.x - job.firstBlock) * (blockThreads * updatesPerThread) + threadIdx.x;

  // A shard starts at any alignment, so there are no vector accesses. Instead a thread has
  // all its loads in flight before its first store.
  F *value[updatesPerThread];
  F p[updatesPerThread] = {}, g[updatesPerThread] = {}, m[updatesPerThread] = {}, v[updatesPerThread] = {};
#pragma unroll
  for (int n = 0; n < updatesPerThread; n++) {
    const u64 k = first + n * blockThreads;
    if (k >= job.count) break;
    value[n] = at<F>(job.value) + job.index(k, job.valueStride);
    p[n] = *value[n];
    g[n] = at<F>(job.grad)[job.index(k, job.gradStride)];
    if (rule != SGD) m[n] = at<F>(job.m)[k];
    if (rule == AdamW) v[n] = at<F>(job.v)[k];
  }
#pragma unroll
  for (int n = 0; n < updatesPerThread; n++) {
    const u64 k = first + n * blockThreads;
    if (k >= job.count) break;
    const F grad = scale * g[n];
    if (rule == AdamW) {
      const F mean = m[n] + gain1 * (grad - m[n]), square = beta * v[n] + gain2 * grad * grad;
      at<F>(job.m)[k] = mean;
      at<F>(job.v)[k] = square;
      *value[n] = decay * p[n] - rate * mean / (unbias * sqrt(square) + eps);
    } else {
      F direction = grad + decay * p[n];
      if (rule == Momentum) at<F>(job.m)[k] = direction = beta * m[n] + direction;
      *value[n] = p[n] - rate * direction;
    }
  }
}

// Each block sums the squares of its part of a gradient, in a fixed order. If the job has a value,
// it sums the products of the two.
template <typename F> __device__ void sumProducts(const Batch &batch) {
  const Job &job = batch.jobOfBlock();
  const F *grad = at<F>(job.grad);
  const u64 first = (blockIdx.x - job.firstBlock) * (blockThreads * termsPerThread) + threadIdx.x;
  double sum = 0;
  if (!job.value && job.cols == job.count && first + (termsPerThread - 1) * blockThreads < job.count) {
#pragma unroll 8
    for (int n = 0; n < termsPerThread; n++) {
      const double x = grad[first + n * blockThreads];
      sum += x * x;
    }
  } else {
#pragma unroll 1
    for (u64 k = first; k < job.count && k < first + termsPerThread * blockThreads; k += blockThreads) {
      const double x = grad[job.index(k, job.gradStride)];
      sum += x * (job.value ? at<F>(job.value)[job.index(k, job.valueStride)] : x);
    }
  }

  __shared__ double sums[blockThreads];
  sums[threadIdx.x] = sum;
  for (unsigned half = blockThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) at<double>(batch.sums)[blockIdx.x] = sums[0];
}

#define KERNEL(name, body) \
  extern "C" __global__ void __launch_bounds__(blockThreads) name(const __grid_constant__ Batch batch) { body(batch); }

KERNEL(update_float32, update<float>)
KERNEL(update_float64, update<double>)
KERNEL(sum_products_float32, sumProducts<float>)
KERNEL(sum_products_float64, sumProducts<double>)
