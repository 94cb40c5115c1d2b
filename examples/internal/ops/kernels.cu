// The device twins of the host's operations. A thread or a warp computes each result alone and
// in a fixed order, since atomic sums would differ from run to run. Blocks are whole warps.

using Int = long long;

constexpr int kWarp = 32;

__device__ Int thread() { return Int(blockIdx.x) * blockDim.x + threadIdx.x; }
__device__ int lane() { return threadIdx.x % kWarp; }

// A warp deals 0 … n−1 to its lanes.
#define FOR_LANE(j, n) for (Int j = lane(); j < (n); j += kWarp)

template <class F> __device__ F warp_sum(F x) {
  for (int d = kWarp / 2; d > 0; d /= 2) x += __shfl_xor_sync(~0u, x, d);
  return x;
}

template <class F> __device__ F warp_max(F x) {
  for (int d = kWarp / 2; d > 0; d /= 2) x = fmax(x, __shfl_xor_sync(~0u, x, d));
  return x;
}

template <class F> __device__ F dot(const F* x, const F* y, Int n) {
  F sum = 0;
  for (Int j = 0; j < n; j++) sum = fma(x[j], y[j], sum);
  return sum;
}

// A warp replaces x by weight times its softmax, and returns the logarithm of the sum of exp(x).
// Each lane touches only its own elements.
template <class F> __device__ F softmax(F* x, Int n, F weight) {
  F top = -INFINITY, sum = 0;
  FOR_LANE(j, n) top = fmax(top, x[j]);
  top = warp_max(top);
  FOR_LANE(j, n) sum += x[j] = exp(x[j] - top);
  sum = warp_sum(sum);
  FOR_LANE(j, n) x[j] *= weight / sum;
  return top + log(sum);
}

// Each of the functions below is one of n tasks, the ith. These are a thread's.

template <class F> __device__ void embed(Int i, F* y, F* table, F* positions, int* tokens, Int context, Int width) {
  Int row = i / width, j = i % width;
  y[i] = table[tokens[row] * width + j] + positions[row % context * width + j];
}

template <class F> __device__ void table_grad(Int i, F* dTable, F* dy, int* tokens, Int rows, Int width) {
  Int token = i / width, j = i % width;
  F sum = dTable[i];
  for (Int row = 0; row < rows; row++) {
    if (tokens[row] == token) sum += dy[row * width + j];
  }
  dTable[i] = sum;
}

template <class F> __device__ void positions_grad(Int i, F* dPositions, F* dy, Int sequences, Int step) {
  F sum = dPositions[i];
  for (Int s = 0; s < sequences; s++) sum += dy[s * step + i];
  dPositions[i] = sum;
}

// GELU is x·gate(x), as in package simd.
constexpr double kLinear = 1.5957691216057308, kCubic = 0.044715 * kLinear;

template <class F> __device__ F gate(F x) { return 1 / (1 + exp(-x * (F(kLinear) + F(kCubic) * x * x))); }

template <class F> __device__ void gelu(Int i, F* y, F* x) { y[i] = x[i] * gate(x[i]); }

template <class F> __device__ void gelu_grad(Int i, F* dx, F* x, F* dy) {
  F v = x[i], g = gate(v);
  dx[i] = dy[i] * (g + v * g * (1 - g) * (F(kLinear) + F(3 * kCubic) * v * v));
}

// Sets an element of out to a head's lower triangle of probs, or its transpose, times in. The
// vectors of one head after another start outStep and inStep elements apart.
template <class F>
__device__ void mix(Int i, F* out, Int outStep, F* probs, Int transposed, F* in, Int inStep, Int heads, Int size, Int context) {
  Int j = i % size, pair = i / size, t = pair / heads % context;
  Int start = pair - t * heads;  // the same head at the sequence's first position
  F sum = 0;
  for (Int u = transposed ? t : 0; u < (transposed ? context : t + 1); u++) {
    Int other = start + u * heads;
    sum = fma(transposed ? probs[other * context + t] : probs[pair * context + u], in[other * inStep + j], sum);
  }
  out[pair * outStep + j] = sum;
}

// These tasks are a warp's.

template <class F> __device__ void layer_norm(Int i, F* y, F* stats, F* x, F* weight, F* bias, Int width, F epsilon) {
  x += i * width, y += i * width;
  F sum = 0, squares = 0;
  FOR_LANE(j, width) sum += x[j];
  F mean = warp_sum(sum) / width;
  FOR_LANE(j, width) squares += (x[j] - mean) * (x[j] - mean);
  F scale = 1 / sqrt(warp_sum(squares) / width + epsilon);
  FOR_LANE(j, width) y[j] = (x[j] - mean) * scale * weight[j] + bias[j];
  if (lane() == 0) stats[2 * i] = mean, stats[2 * i + 1] = scale;
}

template <class F> __device__ void layer_norm_grad(Int i, F* dx, F* stats, F* x, F* weight, F* dy, Int width) {
  dx += i * width, x += i * width, dy += i * width;
  F mean = stats[2 * i], scale = stats[2 * i + 1], offset = 0, slope = 0;
  FOR_LANE(j, width) {
    offset += dy[j] * weight[j];
    slope += dy[j] * weight[j] * (x[j] - mean) * scale;
  }
  offset = warp_sum(offset) / width, slope = warp_sum(slope) / width;
  FOR_LANE(j, width) dx[j] = (dy[j] * weight[j] - offset - slope * (x[j] - mean) * scale) * scale;
}

// i is a column.
template <class F> __device__ void layer_norm_sums(Int i, F* dWeight, F* dBias, F* stats, F* x, F* dy, Int rows, Int width) {
  F byWeight = 0, byBias = 0;
  FOR_LANE(row, rows) {
    Int at = row * width + i;
    byWeight += dy[at] * (x[at] - stats[2 * row]) * stats[2 * row + 1];
    byBias += dy[at];
  }
  byWeight = warp_sum(byWeight), byBias = warp_sum(byBias);
  if (lane() == 0) dWeight[i] += byWeight, dBias[i] += byBias;
}

// i is a pair of a token and a head.
template <class F> __device__ void attend(Int i, F* probs, F* qkv, Int heads, Int size, Int context, F scale) {
  Int t = i / heads % context, start = i - t * heads;
  probs += i * context;
  FOR_LANE(u, context) probs[u] = u > t ? 0 : scale * dot(qkv + 3 * i * size, qkv + (3 * (start + u * heads) + 1) * size, size);
  softmax(probs, t + 1, F(1));
}

// Replaces the probabilities by the gradient by the products of the query and the keys.
template <class F> __device__ void attend_grad(Int i, F* probs, F* qkv, F* dy, Int heads, Int size, Int context, F scale) {
  Int t = i / heads % context, start = i - t * heads;
  probs += i * context;
  auto dProb = [&](Int u) { return dot(dy + i * size, qkv + (3 * (start + u * heads) + 2) * size, size); };
  F mean = 0;
  FOR_LANE(u, t + 1) mean += probs[u] * dProb(u);
  mean = warp_sum(mean);
  FOR_LANE(u, t + 1) probs[u] *= scale * (dProb(u) - mean);
}

template <class F> __device__ void cross_entropy(Int i, F* losses, F* logits, int* targets, Int classes, F weight) {
  logits += i * classes;
  bool mine = lane() == targets[i] % kWarp;
  F right = mine ? logits[targets[i]] : 0;
  F total = softmax(logits, classes, weight);
  if (mine) losses[i] = total - right, logits[targets[i]] -= weight;
}

// KERNEL makes NAME_float32 and NAME_float64, which take the number of tasks and then a task's
// arguments. The lanes of a warp that shares a task all get to its shuffles, or none does.
#define LIST(...) __VA_ARGS__
#define TYPED(name, bits, threads, params, args)                      \
  extern "C" __global__ void name##_float##bits(Int n, LIST params) { \
    if (thread() / threads < n) name(thread() / threads, LIST args);  \
  }
#define KERNEL(name, threads, params, args)                                         \
  inline namespace in32 { using F = float; TYPED(name, 32, threads, params, args) } \
  inline namespace in64 { using F = double; TYPED(name, 64, threads, params, args) }

KERNEL(embed, 1, (F* y, F* table, F* positions, int* tokens, Int context, Int width), (y, table, positions, tokens, context, width))
KERNEL(table_grad, 1, (F* dTable, F* dy, int* tokens, Int rows, Int width), (dTable, dy, tokens, rows, width))
KERNEL(positions_grad, 1, (F* dPositions, F* dy, Int sequences, Int step), (dPositions, dy, sequences, step))
KERNEL(gelu, 1, (F* y, F* x), (y, x))
KERNEL(gelu_grad, 1, (F* dx, F* x, F* dy), (dx, x, dy))
KERNEL(mix, 1, (F* out, Int outStep, F* probs, Int transposed, F* in, Int inStep, Int heads, Int size, Int context),
       (out, outStep, probs, transposed, in, inStep, heads, size, context))
KERNEL(layer_norm, kWarp, (F* y, F* stats, F* x, F* weight, F* bias, Int width, F epsilon), (y, stats, x, weight, bias, width, epsilon))
KERNEL(layer_norm_grad, kWarp, (F* dx, F* stats, F* x, F* weight, F* dy, Int width), (dx, stats, x, weight, dy, width))
KERNEL(layer_norm_sums, kWarp, (F* dWeight, F* dBias, F* stats, F* x, F* dy, Int rows, Int width), (dWeight, dBias, stats, x, dy, rows, width))
KERNEL(attend, kWarp, (F* probs, F* qkv, Int heads, Int size, Int context, F scale), (probs, qkv, heads, size, context, scale))
KERNEL(attend_grad, kWarp, (F* probs, F* qkv, F* dy, Int heads, Int size, Int context, F scale), (probs, qkv, dy, heads, size, context, scale))
KERNEL(cross_entropy, kWarp, (F* losses, F* logits, int* targets, Int classes, F weight), (losses, logits, targets, classes, weight))
