// The device twins of the elementwise functions in package nn.

#define FOR_EACH(i, n) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += gridDim.x * blockDim.x)

extern "C" __global__ void brightness(float* x, int stride, const unsigned char* images, int pixels, int n) {
  FOR_EACH(i, n) x[i / pixels * stride + i % pixels] = images[i] * (1.0f / 255);
}

extern "C" __global__ void rectify(float* x, int n) {
  FOR_EACH(i, n) {
    if (x[i] < 0) x[i] = 0;
  }
}

extern "C" __global__ void rectify_grad(float* dx, const float* x, int n) {
  FOR_EACH(i, n) {
    if (x[i] == 0) dx[i] = 0;
  }
}

// These two take the fields of an nn.Patches. A thread takes an element of a patch here, and one of an image in fold.
extern "C" __global__ void unfold(float* rows, const float* images, int n, int imageSide, int channels, int window, int stride, int padding, int side) {
  const int patchSize = window * window * channels;
  FOR_EACH(i, n) {
    const int row = i / (patchSize + 1), k = i % (patchSize + 1), pixel = k / channels;
    const int y = row / side % side * stride - padding + pixel / window, x = row % side * stride - padding + pixel % window;
    if (k < patchSize && y >= 0 && y < imageSide && x >= 0 && x < imageSide) {
      rows[i] = images[((row / (side * side) * imageSide + y) * imageSide + x) * channels + k % channels];
    }
  }
}

extern "C" __global__ void fold(float* images, const float* rows, int n, int imageSide, int channels, int window, int stride, int padding, int side) {
  const int rowLen = window * window * channels + 1;
  FOR_EACH(i, n) {
    const int pixel = i / channels, sample = pixel / (imageSide * imageSide);
    const int y = pixel / imageSide % imageSide + padding, x = pixel % imageSide + padding;
    float sum = 0;
#pragma unroll 1
    for (int down = y % stride; down < window && down <= y; down += stride) {
#pragma unroll 1
      for (int across = x % stride; across < window && across <= x; across += stride) {
        const int top = (y - down) / stride, left = (x - across) / stride;
        if (top < side && left < side) sum += rows[((sample * side + top) * side + left) * rowLen + (down * window + across) * channels + i % channels];
      }
    }
    images[i] = sum;
  }
}

// Launched as one block. Each thread adds its losses and its hits to a pair of
// totals of its own: atomic sums would differ from run to run.
extern "C" __global__ void cross_entropy(float* logits, int classes, const unsigned char* labels, int n, double* totals) {
  FOR_EACH(i, n) {
    float* row = logits + i * classes;
    int label = labels[i], best = 0;
    for (int j = 1; j < classes; j++) {
      if (row[j] > row[best]) best = j;
    }
    float top = row[best], margin = top - row[label], sum = 0;
    for (int j = 0; j < classes; j++) sum += row[j] = expf(row[j] - top);
    for (int j = 0; j < classes; j++) row[j] = (row[j] / sum - (j == label)) / n;
    totals[2 * threadIdx.x] += margin + logf(sum);
    totals[2 * threadIdx.x + 1] += best == label;
  }
}
