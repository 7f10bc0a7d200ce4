// All of voxgrad but mpi.h. base.h states the conventions for errors and options.
#ifndef VOXGRAD_H
#define VOXGRAD_H

#include "voxgrad/autograd.h"
#include "voxgrad/context.h"
#include "voxgrad/cuda.h"
#include "voxgrad/custom.h"
#include "voxgrad/dataset.h"
#include "voxgrad/dlpack.h"
#include "voxgrad/ema.h"
#include "voxgrad/finetune.h"
#include "voxgrad/gguf.h"
#include "voxgrad/gradcheck.h"
#include "voxgrad/loader.h"
#include "voxgrad/metrics.h"
#include "voxgrad/nifti.h"
#include "voxgrad/nn.h"
#include "voxgrad/npy.h"
#include "voxgrad/ops.h"
#include "voxgrad/optim.h"
#include "voxgrad/plan.h"
#include "voxgrad/png.h"
#include "voxgrad/predict.h"
#include "voxgrad/q4k.h"
#include "voxgrad/random.h"
#include "voxgrad/ranks.h"
#include "voxgrad/replica.h"
#include "voxgrad/resume.h"
#include "voxgrad/safetensors.h"
#include "voxgrad/tensor.h"

#endif
