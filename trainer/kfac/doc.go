// Package kfac preconditions the gradients of data-parallel fully connected
// layers with K-FAC, Kronecker-factored approximate curvature.
//
// Samples are rows: a layer computes Y = XW + b. For each layer the package keeps
// running averages of two factors, A = XᵀX/N and G = EᵀE/N, where X has gained a
// column of ones if there is a bias, and E holds each sample's gradient by Y. It
// damps and inverts them in float64, each layer on one rank, and replaces the
// gradient D of weights and bias with A⁻¹·D·G⁻¹.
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
// equally often, then [Preconditioner.Close]. A Preconditioner has communicators
// of its own, keeps no samples by reference, and is for one goroutine. Matrices
// are in host memory, and may be views.
//
// A failure on one rank fails all, under the rules of package engine, and every
// later Step returns it. Secondary ranks wait from one compute step to the next in
// a single call, which the trainer's timeout limits.
package kfac
