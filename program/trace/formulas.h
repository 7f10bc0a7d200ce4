// How the numbers in a traced program follow from its shapes.
#ifndef VG_PROGRAM_TRACE_FORMULAS_H
#define VG_PROGRAM_TRACE_FORMULAS_H

#include "graph/list.h"
#include "program/program.h"

// The numbers of several traces that differ in nothing else, a row for each: the sizes of their values, and the
// elements of their small constants.
typedef struct vg_trace_table {
    vg_list numbers; // of double
    int64_t rows;
} vg_trace_table;

// True if the two differ in those numbers at most. It marks the values of `other`, which is then good only for
// vg_add_trace_row.
bool vg_traces_are_alike(const vg_program *first, vg_program *other);

void vg_add_trace_row(vg_trace_table *table, const vg_program *program);

// Both take the program of the first row. The first tells whether every constant that varies has a formula. The
// second puts those formulas in the constants' places, and leaves the sizes of the ports open where they vary.
bool vg_can_generalize(vg_program *program, const vg_trace_table *table);
void vg_generalize(vg_program *program, const vg_trace_table *table);

#endif
