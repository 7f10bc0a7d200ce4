// Differentiable operations, with PyTorch's shapes and meaning. Each returns a new tensor in the current scope.
// Floating-point inputs share one type, f32 or f64; only the weight of a convolution or of vg_linear may be
// Q4_K instead. A wrong type, shape or option is an error that names it.
#ifndef VOXGRAD_OPS_H
#define VOXGRAD_OPS_H

#include "voxgrad/ops/activations.h"
#include "voxgrad/ops/arithmetic.h"
#include "voxgrad/ops/compare.h"
#include "voxgrad/ops/conv.h"
#include "voxgrad/ops/grid.h"
#include "voxgrad/ops/index.h"
#include "voxgrad/ops/losses.h"
#include "voxgrad/ops/norm.h"
#include "voxgrad/ops/products.h"
#include "voxgrad/ops/reduce.h"
#include "voxgrad/ops/resample.h"
#include "voxgrad/ops/shape.h"

#endif
