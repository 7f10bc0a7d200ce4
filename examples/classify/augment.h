// Random variations of a shape.
#ifndef CLASSIFY_AUGMENT_H
#define CLASSIFY_AUGMENT_H

#include "shapes.h"

// Mirrors each axis or not, and turns, stretches and moves the volume a little.
void augment(vg_rng *rng, const float *volume, float *result);

#endif
