// The kernels that reduce the columns of a matrix. reduce.go lays out their argument, and
// device.Reduction says what a partial result is. Both kinds have a lane for each element that
// they write.

#include "numbers.cuh"

constexpr unsigned blockThreads = 256, digits = 4, digitBits = 16;
constexpr u64 signBias = u64(1) << 63;

// Columns is a matrix, and packed partial results. Steps are in bytes.
struct Columns {
  u64 matrix, rowStep, colStep;
  u64 rows;  // of an average, its divisor
  u64 partials, lanes;
  u64 op;
  u64 team;      // the threads of a block that share a lane: a power of two
  u64 adjacent;  // whether they are neighbours; otherwise a lane's are blockThreads/team apart
  u64 identity[2];
};

// Number is an element: one component, or the two of a complex number.
template <typename T, int N> struct Number { T parts[N]; };

template <typename T, int N> __device__ void combine(unsigned op, Number<T, N> &a, const Number<T, N> &b) {
  if constexpr (N == 2) {
    if (op == Prod) {  // in double for both widths, as in Go
      const double ar = a.parts[0], ai = a.parts[1], br = b.parts[0], bi = b.parts[1];
      a.parts[0] = ar * br - ai * bi;
      a.parts[1] = ar * bi + ai * br;
      return;
    }
  }
  accumulate(op, a.parts, b.parts);
}

// Each blockIdx.y reduces some of the rows, in a fixed order, to a row of partial results.
template <typename Partial, typename Load> __device__ void reduceLanes(const Columns &m, unsigned op, Load load) {
  const unsigned team = m.team, teams = blockThreads / team, distance = m.adjacent ? 1 : teams;
  const unsigned member = threadIdx.x / distance % team;
  const u64 lane = u64(blockIdx.x) * teams + (m.adjacent ? threadIdx.x / team : threadIdx.x % teams);
  Partial total;
  memcpy(&total, m.identity, sizeof total);
  if (lane < m.lanes) {
    for (u64 i = blockIdx.y * team + member; i < m.rows; i += gridDim.y * team) combine(op, total, load(i, lane));
  }

  __shared__ Partial totals[blockThreads];
  for (unsigned half = team / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half) totals[threadIdx.x] = total;
    __syncthreads();
    if (member < half) combine(op, total, totals[threadIdx.x + half * distance]);
  }
  if (member == 0 && lane < m.lanes) at<Partial>(m.partials + (blockIdx.y * m.lanes + lane) * sizeof total) = total;
}

template <typename T> constexpr u64 biasOf = T(-1) < T(1) ? signBias : 0;

template <typename T, int N> __device__ void reduce(const Columns &m) {
  typedef decltype(widen(T())) Wide;
  if constexpr (isInteger<Wide>) {
    if (m.op == Avg) {
      return reduceLanes<Number<u64, 1>>(m, Sum, [&](u64 i, u64 lane) {
        const u64 biased = u64(at<T>(m.matrix + i * m.rowStep + lane / digits * m.colStep)) ^ biasOf<T>;
        return Number<u64, 1>{{biased >> (lane % digits * digitBits) & ((1u << digitBits) - 1)}};
      });
    }
  }
  reduceLanes<Number<Wide, N>>(m, m.op, [&](u64 i, u64 lane) {
    const auto x = at<Number<T, N>>(m.matrix + i * m.rowStep + lane * m.colStep);
    Number<Wide, N> wide;
    for (int k = 0; k < N; k++) wide.parts[k] = widen(x.parts[k]);
    return wide;
  });
}

// Sets the first row of the matrix to the averages whose partial results it is given.
template <typename T, int N> __device__ void average(const Columns &m) {
  typedef decltype(widen(T())) Wide;
  const u64 lane = u64(blockIdx.x) * blockThreads + threadIdx.x;
  if (lane >= m.lanes) return;
  auto &out = at<Number<T, N>>(m.matrix + lane * m.colStep);
  if constexpr (isInteger<Wide>) {
    u64 quotient = 0, remainder = 0;
#pragma unroll 1
    for (int k = digits - 1; k >= 0; k--) {
      const u64 dividend = (remainder << digitBits) + at<u64>(m.partials + (lane * digits + k) * sizeof(u64));
      quotient = (quotient << digitBits) + dividend / m.rows;
      remainder = dividend % m.rows;
    }
    if ((biasOf<T> & ~quotient) && remainder > 0) quotient++;  // a negative one is truncated upward
    out.parts[0] = quotient ^ biasOf<T>;
  } else {
    for (int k = 0; k < N; k++) narrow(out.parts[k], at<Wide>(m.partials + (lane * N + k) * sizeof(Wide)) / Wide(m.rows));
  }
}

#define KERNELS(name, T, N)                                                                                            \
  extern "C" __global__ void __launch_bounds__(blockThreads) reduce_##name(const Columns m) { reduce<T, N>(m); }       \
  extern "C" __global__ void __launch_bounds__(blockThreads) average_##name(const Columns m) { average<T, N>(m); }

KERNELS(int8, signed char, 1)
KERNELS(int16, short, 1)
KERNELS(int32, int, 1)
KERNELS(int64, long long, 1)
KERNELS(uint8, unsigned char, 1)
KERNELS(uint16, unsigned short, 1)
KERNELS(uint32, unsigned, 1)
KERNELS(uint64, u64, 1)
KERNELS(float16, Float16, 1)
KERNELS(bfloat16, BFloat16, 1)
KERNELS(float32, float, 1)
KERNELS(float64, double, 1)
KERNELS(complex64, float, 2)
KERNELS(complex128, double, 2)
