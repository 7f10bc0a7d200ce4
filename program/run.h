// Running a program.
#ifndef VG_PROGRAM_RUN_H
#define VG_PROGRAM_RUN_H

#include "program/program.h"

// Call this once the program is complete, and change it no more.
bool vg_program_prepare(vg_program *program);

// Computes the first `output_count` outputs into the current scope, and nothing that only the others need.
// `training` matters to nodes that were exported in training mode.
void vg_program_run(vg_program *program, const vg_tensor *inputs, vg_tensor *outputs, int output_count,
                    bool training);

// True if a prepared program takes a batch of any size, although its file may declare a batch of 1.
bool vg_takes_any_batch(const vg_program *program);

// True if it does so in one pass, so that another runtime could too.
bool vg_runs_whole_batches(const vg_program *program);

// The first result of an instruction whose operands are constants, in the current scope.
vg_tensor vg_evaluate_constant(vg_instruction *instruction);

// Frees what earlier runs have cached.
void vg_forget_static_values(vg_program *program);

#endif
