// The elementwise and copying kernels of matrices. matrix.go lays out their arguments.

typedef unsigned long long u64;

// Operand is a matrix. Its steps are in bytes.
struct Operand {
  u64 addr, rowStep, colStep;
  __device__ u64 element(u64 i, u64 j) const { return addr + i * rowStep + j * colStep; }
};

// The values of device.Op.
enum Op { Fill, Scale, AddScaled, Multiply, Divide, RoundTF32, RoundBF16 };

// Strided is up to three matrices of one shape. An operand that is not used has no address.
struct Strided {
  u64 rows, cols;
  u64 vectors;  // how many vectors each row starts with, which are aligned in every operand
  Operand dst, a, b;
  u64 op;
  double alpha;
};

constexpr int vectorLen = 4;

template <typename T, int N> struct alignas(N == 1 ? alignof(T) : N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector { T lanes[N]; };

template <typename T> __device__ T &at(u64 address) { return *static_cast<T *>(__cvta_global_to_generic(address)); }

// Sets N elements of dst, from (i, j) on, to f of those of a and b.
template <typename D, typename S, bool binary, int N, typename F> __device__ void visit(const Strided &m, u64 i, u64 j, F f) {
  Vector<S, N> a = {}, b = {};
  Vector<D, N> result;
  if (binary && m.a.addr) a = at<Vector<S, N>>(m.a.element(i, j));
  if (!binary || m.b.addr) b = at<Vector<S, N>>(m.b.element(i, j));
#pragma unroll
  for (int k = 0; k < N; k++) result.lanes[k] = f(a.lanes[k], b.lanes[k]);
  at<Vector<D, N>>(m.dst.element(i, j)) = result;
}

// The launch's y runs over the rows, and its x over a row's vectors and then its other elements.
template <typename D, typename S, bool binary, typename F> __device__ void forEach(const Strided &m, F f) {
  const u64 saved = m.vectors * (vectorLen - 1);
  for (u64 i = u64(blockIdx.y) * blockDim.y + threadIdx.y; i < m.rows; i += u64(gridDim.y) * blockDim.y) {
    for (u64 x = u64(blockIdx.x) * blockDim.x + threadIdx.x; x + saved < m.cols; x += u64(gridDim.x) * blockDim.x) {
      if (x < m.vectors) visit<D, S, binary, vectorLen>(m, i, x * vectorLen, f);
      else visit<D, S, binary, 1>(m, i, x + saved, f);
    }
  }
}

// Rounds away the last bits of x's significand, to nearest with ties to even.
__device__ inline float dropBits(float x, int dropped) {
  const unsigned bits = __float_as_uint(x), unit = 1u << dropped, quiet = 1u << 22;
  return __uint_as_float((x != x ? bits | quiet : bits + unit / 2 - 1 + (bits >> dropped & 1)) & -unit);
}

template <typename T> __device__ void apply(const Strided &m) {
  const unsigned op = m.op;
  const T alpha = m.alpha;
  if (op == Divide) return forEach<T, T, true>(m, [](T a, T b) { return a / b; });
  forEach<T, T, true>(m, [=](T a, T b) -> T {
    if constexpr (sizeof(T) == sizeof(float)) {
      if (op >= RoundTF32) return dropBits(b, op == RoundTF32 ? 13 : 16);
    }
    const T product = (op == Multiply ? a : alpha) * b;
    return op == Fill ? alpha : op == AddScaled ? a + product : product;
  });
}

extern "C" __global__ void apply_float32(const Strided m) { apply<float>(m); }
extern "C" __global__ void apply_float64(const Strided m) { apply<double>(m); }

// The types under the names that elem.Type gives them.
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned uint32;
typedef u64 uint64;
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };
typedef float float32;
typedef double float64;
struct complex64 { uint32 parts[2]; };
struct complex128 { uint64 parts[2]; };

// A conversion widens, which is exact, and then rounds once.
template <typename T> __device__ T widen(T x) { return x; }
__device__ inline float widen(bfloat16 x) { return __uint_as_float(unsigned(x.bits) << 16); }
__device__ inline float widen(float16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

template <typename D, typename S> __device__ void narrow(D &out, S x) { out = x; }
__device__ inline void narrow(float16 &out, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out.bits) : "f"(x)); }
__device__ inline void narrow(float16 &out, double x) { asm("cvt.rn.f16.f64 %0, %1;" : "=h"(out.bits) : "d"(x)); }
__device__ inline void narrow(bfloat16 &out, float x) { out.bits = __float_as_uint(dropBits(x, 16)) >> 16; }
// Rounding to odd first keeps the second rounding from meeting a false tie.
__device__ inline void narrow(bfloat16 &out, double x) {
  const float truncated = __double2float_rz(x);
  narrow(out, __uint_as_float(__float_as_uint(truncated) | (truncated != x)));
}

// Sets dst to b.
#define COPY(D, S)                                                   \
  extern "C" __global__ void copy_##D##_from_##S(const Strided m) {  \
    forEach<D, S, false>(m, [](S, S b) {                             \
      D out;                                                         \
      narrow(out, widen(b));                                         \
      return out;                                                    \
    });                                                              \
  }

// Sets dst to b, which runs down its columns. A block of tileSide × 8 threads takes a tile
// through shared memory, so that both its reads and its writes are of neighbouring elements.
template <typename T> __device__ void transpose(const Strided &m) {
  constexpr unsigned tileSide = 32;
  __shared__ T tile[tileSide][tileSide + 1];  // padded, so that a column lies in many banks
  const unsigned x = threadIdx.x;
  for (u64 top = blockIdx.y * tileSide; top < m.rows; top += gridDim.y * tileSide) {
    for (u64 left = blockIdx.x * tileSide; left < m.cols; left += gridDim.x * tileSide) {
      for (unsigned y = threadIdx.y; y < tileSide; y += 8) {
        if (top + x < m.rows && left + y < m.cols) tile[y][x] = at<T>(m.b.element(top + x, left + y));
      }
      __syncthreads();
      for (unsigned y = threadIdx.y; y < tileSide; y += 8) {
        if (top + y < m.rows && left + x < m.cols) at<T>(m.dst.element(top + y, left + x)) = tile[x][y];
      }
      __syncthreads();
    }
  }
}

// Sets dst to the symmetric matrix whose upper triangle b has. An operand whose rowStep is 0 is packed.
template <typename T> __device__ void copySymmetric(const Strided &m) {
  const auto element = [&](const Operand &o, u64 i, u64 j) -> T & {
    return at<T>(o.rowStep ? o.element(i, j) : o.addr + (i * m.cols - i * (i + 1) / 2 + j) * sizeof(T));
  };
  for (u64 i = u64(blockIdx.y) * blockDim.y + threadIdx.y; i < m.rows; i += u64(gridDim.y) * blockDim.y) {
    for (u64 j = u64(blockIdx.x) * blockDim.x + threadIdx.x; j < m.cols; j += u64(gridDim.x) * blockDim.x) {
      if (j < i && m.dst.rowStep) element(m.dst, i, j) = element(m.b, j, i);
      if (j >= i && m.dst.addr != m.b.addr) element(m.dst, i, j) = element(m.b, i, j);
    }
  }
}

extern "C" __global__ void symmetric_float32(const Strided m) { copySymmetric<float>(m); }
extern "C" __global__ void symmetric_float64(const Strided m) { copySymmetric<double>(m); }

constexpr unsigned maxLoops = 6;

// Nest is a device.Nest. Its steps are in elements.
struct Nest {
  u64 dst, src, elements, depth;
  struct { u64 count, dstStep, srcStep; } loops[maxLoops];
};

template <typename T> __device__ void copyNest(const Nest &n) {
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < n.elements; i += u64(gridDim.x) * blockDim.x) {
    u64 to = 0, from = 0, rest = i;
#pragma unroll
    for (unsigned k = 0; k < maxLoops; k++) {
      if (k >= n.depth) break;
      const u64 outer = rest / n.loops[k].count, index = rest - outer * n.loops[k].count;
      to += index * n.loops[k].dstStep;
      from += index * n.loops[k].srcStep;
      rest = outer;
    }
    at<T>(n.dst + to * sizeof(T)) = at<T>(n.src + from * sizeof(T));
  }
}

#define MOVE(T)                                                                  \
  COPY(T, T)                                                                     \
  extern "C" __global__ void transpose_##T(const Strided m) { transpose<T>(m); } \
  extern "C" __global__ void nest_##T(const Nest n) { copyNest<T>(n); }

MOVE(uint8)
MOVE(uint16)
MOVE(uint32)
MOVE(uint64)
MOVE(complex64)
MOVE(complex128)

#define CONVERT(D, S1, S2, S3) COPY(D, S1) COPY(D, S2) COPY(D, S3)

CONVERT(float16, bfloat16, float32, float64)
CONVERT(bfloat16, float16, float32, float64)
CONVERT(float32, float16, bfloat16, float64)
CONVERT(float64, float16, bfloat16, float32)
