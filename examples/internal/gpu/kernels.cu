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
