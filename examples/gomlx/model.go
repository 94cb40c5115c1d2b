package main

import (
	"errors"

	"github.com/gomlx/gomlx/backends"
	"github.com/gomlx/gomlx/backends/simplego"
	"github.com/gomlx/gomlx/pkg/core/dtypes"
	"github.com/gomlx/gomlx/pkg/core/graph"
	"github.com/gomlx/gomlx/pkg/core/shapes"
	"github.com/gomlx/gomlx/pkg/core/tensors"
	ml "github.com/gomlx/gomlx/pkg/ml/context"
	"github.com/gomlx/gomlx/pkg/ml/train/optimizers"

	"github.com/lbcomm/lbcomm/examples/internal/fashion"
	"github.com/lbcomm/lbcomm/matrix"
)

const hidden = 64

type float interface{ float32 | float64 }

// A model is a perceptron with one hidden layer, and its optimizer. GoMLX's own trainer
// makes one graph of a whole step. Here there are two, so that the gradients can be
// averaged between them.
type model[T float] struct {
	backend backends.Backend
	params  []*ml.Variable // each layer's weights and bias, in the order of the forward pass

	backward, apply, score *ml.Exec
}

// An optimizer takes gradients in place of a loss, as GoMLX's Adam and SGD do.
type optimizer interface {
	UpdateGraphWithGradients(vars *ml.Context, grads []*graph.Node, loss dtypes.DType)
}

func newModel[T float](seed int64, rate float64) (*model[T], error) {
	backend, err := simplego.New("")
	if err != nil {
		return nil, err
	}
	m, vars, dtype := &model[T]{backend: backend}, ml.New(), dtypes.FromGenericsType[T]()
	for i, size := range [][2]int{{fashion.Pixels, hidden}, {hidden, fashion.Classes}} {
		layer := vars.Inf("layer%d", i)
		m.params = append(m.params,
			layer.VariableWithShape("weights", shapes.Make(dtype, size[0], size[1])),
			layer.VariableWithShape("bias", shapes.Make(dtype, size[1])))
	}
	if err := vars.SetRNGStateFromSeed(seed); err != nil {
		return nil, err
	}
	if err := vars.InitializeVariables(backend, nil); err != nil {
		return nil, err
	}

	adam := optimizers.Adam().LearningRate(rate).Done().(optimizer)
	m.backward = ml.MustNewExec(backend, vars, func(_ *ml.Context, images, labels *graph.Node) []*graph.Node {
		params := m.paramsIn(images.Graph())
		loss := crossEntropy(logits(params, images), labels)
		return append([]*graph.Node{loss}, graph.Gradient(loss, params...)...)
	})
	m.apply = ml.MustNewExec(backend, vars, func(vars *ml.Context, grads []*graph.Node) {
		m.paramsIn(grads[0].Graph()) // Adam updates the variables that the graph uses
		adam.UpdateGraphWithGradients(vars, grads, dtype)
	})
	m.score = ml.MustNewExec(backend, vars, func(_ *ml.Context, images, labels *graph.Node) *graph.Node {
		guesses := graph.ArgMax(logits(m.paramsIn(images.Graph()), images), 1, labels.DType())
		return graph.ReduceAllSum(graph.ConvertDType(graph.Equal(guesses, labels), dtypes.Int32))
	})
	return m, nil
}

func (m *model[T]) close() { m.backend.Finalize() }

func (m *model[T]) paramsIn(g *graph.Graph) (params []*graph.Node) {
	for _, p := range m.params {
		params = append(params, p.ValueGraph(g))
	}
	return params
}

func logits(params []*graph.Node, images *graph.Node) *graph.Node {
	dense := func(x, weights, bias *graph.Node) *graph.Node {
		return graph.Add(graph.MatMul(x, weights), graph.InsertAxes(bias, 0))
	}
	x := graph.DivScalar(graph.ConvertDType(images, params[0].DType()), 255)
	x = graph.MaxScalar(dense(x, params[0], params[1]), 0)
	return dense(x, params[2], params[3])
}

// crossEntropy is the mean over the samples, as a Synchronizer expects.
func crossEntropy(logits, labels *graph.Node) *graph.Node {
	picked := graph.Mul(graph.OneHot(labels, fashion.Classes, logits.DType()), graph.LogSoftmax(logits))
	return graph.Neg(graph.ReduceAllMean(graph.ReduceSum(picked, 1)))
}

// runOn executes a graph of images and labels.
func runOn(exec *ml.Exec, set fashion.Set) ([]*tensors.Tensor, error) {
	images := tensors.FromFlatDataAndDimensions(set.Images, set.Len(), fashion.Pixels)
	labels := tensors.FromFlatDataAndDimensions(set.Labels, set.Len())
	outputs, err := exec.Exec(images, labels)
	return outputs, errors.Join(err, images.FinalizeAll(), labels.FinalizeAll())
}

// gradients returns the mean loss over a set, and its gradients in new tensors.
func (m *model[T]) gradients(set fashion.Set) (loss float64, grads []*tensors.Tensor, err error) {
	if set.Len() == 0 { // a rank without samples still needs room for the others' mean
		for _, p := range m.params {
			grads = append(grads, tensors.FromShape(p.Shape()))
		}
		return 0, grads, nil
	}
	outputs, err := runOn(m.backward, set)
	if err != nil {
		return 0, nil, err
	}
	return float64(tensors.ToScalar[T](outputs[0])), outputs[1:], nil
}

// update takes a step of the optimizer, and gives the gradients' buffers back to GoMLX.
func (m *model[T]) update(grads []*tensors.Tensor) error {
	var args []any
	for _, grad := range grads {
		args = append(args, grad)
	}
	_, err := m.apply.Exec(args...)
	for _, grad := range grads {
		err = errors.Join(err, grad.FinalizeAll())
	}
	return err
}

func (m *model[T]) countCorrect(set fashion.Set) (int, error) {
	if set.Len() == 0 {
		return 0, nil
	}
	outputs, err := runOn(m.score, set)
	if err != nil {
		return 0, err
	}
	return int(tensors.ToScalar[int32](outputs[0])), nil
}

// weights returns views of the parameters, which are valid until the next update.
func (m *model[T]) weights() ([]*matrix.Dense[T], error) {
	var values []*tensors.Tensor
	for _, p := range m.params {
		value, err := p.Value()
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return m.views(values)
}

// views returns, for each tensor, a matrix of one row that shares its memory. It asks the
// back end for that memory, since MutableFlatData would copy a graph's result out and in again.
func (m *model[T]) views(ts []*tensors.Tensor) (views []*matrix.Dense[T], err error) {
	for _, t := range ts {
		buffer, err := t.Buffer(m.backend, 0)
		if err != nil {
			return nil, err
		}
		flat, err := m.backend.BufferData(buffer)
		if err != nil {
			return nil, err
		}
		views = append(views, matrix.NewDense(1, t.Size(), flat.([]T)))
	}
	return views, nil
}
