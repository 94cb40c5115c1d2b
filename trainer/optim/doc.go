// Package optim updates a model's parameters by SGD or AdamW, with PyTorch's formulas, in
// any mix of tensor, pipeline and data parallelism.
//
// An [Optimizer] spans all ranks that train one model, and each of them names the parameters
// that it holds. Ranks that hold the same elements under the same name hold copies, which the
// norm of the gradient counts once. A step averages the gradients over the data-parallel ranks,
// clips them by that norm, and updates the weights; or it is skipped on all ranks, if a
// gradient is not finite on one.
//
// Errors are [*engine.OpError], and follow the rules of package engine.
package optim
