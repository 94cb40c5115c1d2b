// C++ that stands in for CUDA. A warp's lanes are coroutines, and each runs until its next
// shuffle before the following lane does. So a lane that relies on another's writes shows.

#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <type_traits>
#include <utility>

#define __device__ static
#define __global__

static struct { unsigned x; } blockIdx, blockDim, threadIdx;

namespace emu {

constexpr unsigned kLanes = 32;

static struct Lane {
  ucontext_t context;
  bool done;
  unsigned shuffles;
  double offered[2];  // in turn, as a lane gets one shuffle ahead of its reader
  char stack[64 << 10];
} lanes[kLanes];

static ucontext_t scheduler;
static const unsigned long* words;
static void (*body)();

static void start() {
  body();
  lanes[threadIdx.x % kLanes].done = true;
}

static void runWarp(unsigned first) {
  for (Lane& lane : lanes) lane.done = false, lane.shuffles = 0;
  for (unsigned i = 0; i < kLanes; i++) {
    threadIdx.x = first + i;
    // A switch of context is a system call, and a warp whose first lane has not shuffled needs none.
    if (lanes[0].done) {
      start();
      continue;
    }
    getcontext(&lanes[i].context);
    lanes[i].context.uc_stack = {lanes[i].stack, 0, sizeof lanes[i].stack};
    lanes[i].context.uc_link = &scheduler;
    makecontext(&lanes[i].context, start, 0);
    swapcontext(&scheduler, &lanes[i].context);
  }
  for (bool busy = true; std::exchange(busy, false);) {
    for (unsigned i = 0; i < kLanes; i++) {
      threadIdx.x = first + i;
      if (!lanes[i].done) busy = true, swapcontext(&scheduler, &lanes[i].context);
    }
  }
}

static int launch(void (*f)(), const unsigned long* args, unsigned blocks, unsigned threads) {
  body = f, words = args, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    for (unsigned first = 0; first < threads; first += kLanes) runWarp(first);
  }
  return 0;
}

template <class T> T arg(size_t i) {
  T value;
  memcpy(&value, words + i, sizeof value);
  return value;
}

template <class... T, size_t... i> void call(void (*kernel)(T...), std::index_sequence<i...>) { kernel(arg<T>(i)...); }
template <class... T> void call(void (*kernel)(T...)) { call(kernel, std::index_sequence_for<T...>()); }

template <class... T> int pointers(void (*)(T...)) {
  int bits = 0, i = 0;
  ((bits |= std::is_pointer_v<T> << i++), ...);
  return bits;
}

}  // namespace emu

// A lane that stays away from a shuffle gives NaN.
template <class F> F __shfl_xor_sync(unsigned, F x, int distance) {
  emu::Lane &mine = emu::lanes[threadIdx.x % emu::kLanes], &other = emu::lanes[threadIdx.x % emu::kLanes ^ distance];
  if (emu::lanes[0].done && emu::lanes[0].shuffles == 0) return NAN;
  mine.offered[++mine.shuffles % 2] = x;
  swapcontext(&mine.context, &emu::scheduler);
  return other.shuffles < mine.shuffles ? NAN : other.offered[mine.shuffles % 2];
}

#define EXPORT(name)                                                                           \
  extern "C" int pointers_##name() { return emu::pointers(name); }                             \
  extern "C" int launch_##name(const unsigned long* args, unsigned blocks, unsigned threads) { \
    return emu::launch([] { emu::call(name); }, args, blocks, threads);                        \
  }
