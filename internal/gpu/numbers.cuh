// The element types and operators, by the engine's number rules.

typedef unsigned long long u64;

// The values of elem.Op.
enum Op { Sum = 1, Prod, Min, Max, Avg, And, Or, Xor };

template <typename T> __device__ T &at(u64 address) { return *static_cast<T *>(__cvta_global_to_generic(address)); }

struct Float16 { unsigned short bits; };
struct BFloat16 { unsigned short bits; };

// An element is widened to what it accumulates in, and narrowed once at the end.
template <typename T> __device__ T widen(T x) { return x; }
template <typename T> __device__ void narrow(T &out, T x) { out = x; }

__device__ inline float widen(Float16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
__device__ inline void narrow(Float16 &out, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out.bits) : "f"(x)); }

__device__ inline float widen(BFloat16 x) { return __uint_as_float(unsigned(x.bits) << 16); }
__device__ inline void narrow(BFloat16 &out, float x) {
  unsigned u = __float_as_uint(x);
  out.bits = x != x ? u >> 16 | 0x40 : (u + 0x7fff + (u >> 16 & 1)) >> 16;
}

template <typename T> constexpr bool isInteger = T(0.5) == T(0);

// As in Go, a NaN wins and -0 is less than +0. The hardware's own minimum and
// maximum order the zeros in the same way, but drop a NaN.
template <typename T> __device__ T least(T a, T b) {
  if constexpr (isInteger<T>) return a < b ? a : b;
  else return a != a || b != b ? a + b : fmin(a, b);
}
template <typename T> __device__ T greatest(T a, T b) {
  if constexpr (isInteger<T>) return a > b ? a : b;
  else return a != a || b != b ? a + b : fmax(a, b);
}

#define EACH _Pragma("unroll") for (int i = 0; i < N; i++)

template <typename T, int N> __device__ void accumulate(unsigned op, T (&a)[N], const T (&b)[N]) {
  if (op == Min) {
    EACH a[i] = least(a[i], b[i]);
  } else if (op == Max) {
    EACH a[i] = greatest(a[i], b[i]);
  } else if constexpr (isInteger<T>) {
    // Unsigned arithmetic wraps.
    if (op == Sum) { EACH a[i] = u64(a[i]) + u64(b[i]); }
    else if (op == Prod) { EACH a[i] = u64(a[i]) * u64(b[i]); }
    else if (op == And) { EACH a[i] &= b[i]; }
    else if (op == Or) { EACH a[i] |= b[i]; }
    else { EACH a[i] ^= b[i]; }
  } else if (op == Prod) {
    EACH a[i] *= b[i];
  } else {
    EACH a[i] += b[i];
  }
}
