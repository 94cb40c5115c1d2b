// Package trainer has the distributed parts of data-parallel training, for any
// model code: a [Synchronizer] averages gradients while the backward pass runs,
// [Sharding] deals out a data set, and [Average] merges the models of trainers.
//
// Parameters and gradients are [matrix.Dense] values, on the host or on a device.
// [matrix.FromGonum] and [matrix.NewDense] wrap memory that the model already has,
// and a distributed matrix gives its Local part.
//
// Errors are [*engine.OpError], and follow the rules of package engine.
package trainer
