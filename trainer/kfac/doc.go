// Package kfac preconditions the gradients of a neural network's layers with K-FAC,
// Kronecker-factored approximate curvature. docs/kfac.md is its manual.
//
// Samples are rows: a layer computes Y = XW + b, with T rows for each of N samples. T is 1 in a
// fully connected layer, and the number of positions in a convolution or a sequence. For each
// layer the package keeps running averages of two factors, A = XᵀX/N and G = EᵀE/(N·T), where X
// has gained a column of ones if there is a bias, and E holds each sample's gradient by Y. A
// [Method] decomposes them in float64, each on one rank, and applies the result to the gradient
// D of weights and bias. The default one damps and inverts them, and replaces D with A⁻¹·D·G⁻¹.
//
// # Sub-grids
//
// The Manager's SplitTrainerGrid decides who does what:
//
//   - Unsplit, the trainer's ranks do everything, and a compute step uses its own inverses.
//   - With one model, the primary ranks train. They send X and E to the secondary
//     ranks, which form and invert the factors meanwhile.
//   - With TwoModels they send their weights instead, and the secondary ranks run
//     forward and backward passes of their own.
//
// On sub-grids the inverses of one compute step take effect at the next. Until
// there are inverses of some samples, gradients are only scaled and clipped. With
// Async the transfers run in the background. That changes the time that a step
// takes, never its result.
//
// # Contracts
//
// All ranks of a trainer, on both sides, call [New], then [Preconditioner.Step]
// equally often, then [Preconditioner.Close]. Secondary ranks may instead step until they get
// [ErrStopped]. A Preconditioner has communicators of its own, keeps no samples by reference,
// and is for one goroutine. Matrices may be views, and are on the host or on a device, where
// the built-in methods need cuSOLVER.
//
// After [ErrNotFinite] training goes on. Any other failure on one rank fails all, under the
// rules of package engine, and every later Step returns it. Secondary ranks wait from one
// compute step to the next in a single call, which the trainer's timeout limits.
package kfac
