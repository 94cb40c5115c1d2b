// What the perceptron needs besides the library's matrix operations.

// Adds a bias to each row of x, and applies the rectifier. Each thread takes four columns.
extern "C" __global__ void bias_rectify(float4* x, const float4* bias) {
  const int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * gridDim.x * blockDim.x + j;
  const float4 v = x[i], b = bias[j];
  x[i] = {fmaxf(v.x + b.x, 0), fmaxf(v.y + b.y, 0), fmaxf(v.z + b.z, 0), fmaxf(v.w + b.w, 0)};
}

// Carries the errors dx back through the rectifier that gave x. It is launched likewise.
extern "C" __global__ void rectify_grad(float4* dx, const float4* x) {
  const int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  const float4 d = dx[i], v = x[i];
  dx[i] = {v.x > 0 ? d.x : 0, v.y > 0 ? d.y : 0, v.z > 0 ? d.z : 0, v.w > 0 ? d.w : 0};
}

// Replaces logits with the gradient of their mean cross-entropy. One warp takes each row,
// and the label of row i is i mod classes.
extern "C" __global__ void cross_entropy(float* logits, int classes, float* losses) {
  float* row = logits + blockIdx.x * classes;
  const int label = blockIdx.x % classes;
  const float chosen = row[label];
  float top = -INFINITY, sum = 0;
  for (int j = threadIdx.x; j < classes; j += warpSize) top = fmaxf(top, row[j]);
  for (int d = warpSize / 2; d > 0; d /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, d));
  for (int j = threadIdx.x; j < classes; j += warpSize) sum += expf(row[j] - top);
  for (int d = warpSize / 2; d > 0; d /= 2) sum += __shfl_xor_sync(~0u, sum, d);
  __syncwarp();
  for (int j = threadIdx.x; j < classes; j += warpSize) row[j] = (expf(row[j] - top) / sum - (j == label)) / gridDim.x;
  if (threadIdx.x == 0) losses[blockIdx.x] = top - chosen + logf(sum);
}
