// Modules, layers and ready-made networks.
#ifndef VOXGRAD_NN_H
#define VOXGRAD_NN_H

#include "voxgrad/nn/layers.h"
#include "voxgrad/nn/models.h"
#include "voxgrad/nn/module.h"

#endif
