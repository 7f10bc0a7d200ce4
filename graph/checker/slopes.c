// One derivative against the slopes of the function.
//
// A step that crosses a kink gives a false slope, and a large network has kinks everywhere, so a derivative
// that fails is tried with smaller steps, which cross fewer. No step escapes a kink at the point itself. There
// the question moves to a point nearby, where the function is smooth: a wrong rule is still wrong there.
#include <float.h>
#include <math.h>

#include "graph/checker/checker.h"

enum { SMALLER_STEPS = 4, LARGER_STEPS = 2 };

// How many times its doubt a difference must be, to end the search at once or to count in the end.
static const double beyond_doubt = 1000, clearly = 10;

// The slopes for one step.
typedef struct probe {
    double step;
    double analytic, numeric;
    double gap;        // between the slopes on the two sides
    double resolution; // the slope that rounding the output can fake
    double swallowed;  // the slope that a huge, unchanged output can hide
    double scale;      // that the relative tolerance applies to
} probe;

static probe take_probe(vg_checker *check, const vg_line *line, double step) {
    const vg_variable *variable = vg_variable_at(check, line->variable);
    const double *start = vg_array_data(&variable->values[line->point]);
    const double *grad = vg_array_data(&variable->grads[line->point]);
    bool single = line->end - line->first == 1;
    probe result = {.step = step};
    for (int side = -1; side <= 1; side += 2) {
        vg_check_run run = vg_check_run_begin(check, line, side * step, VG_RUN_PLAIN);
        const double *moved = vg_array_data(&run.moved);
        vg_change actual =
            vg_weighted_change(vg_array_data(&check->weights), vg_array_data(&check->outputs[line->point]),
                               vg_array_data(&run.output), vg_array_numel(&check->weights));
        // From the values as they were rounded, which at the smallest steps is not as they were meant.
        vg_change predicted = {0};
        if (grad && moved)
            predicted = vg_weighted_change(grad + line->first, start + line->first, moved + line->first,
                                           line->end - line->first);
        double length = single && moved ? moved[line->first] - start[line->first] : side * step;
        vg_check_run_end(check, &run);
        result.analytic += predicted.sum / length / 2;
        result.numeric += actual.sum / length / 2;
        result.gap += side * (actual.sum - predicted.sum) / length;
        result.resolution = fmax(result.resolution, DBL_EPSILON * actual.value_size / fabs(length));
        result.swallowed = fmax(result.swallowed, DBL_EPSILON * actual.swamped_size / fabs(length));
        // Along a direction, large terms can cancel by chance.
        if (!single) result.scale = predicted.term_size / step;
        check->output_moved |= actual.sum != 0;
    }
    result.scale = fmax(result.scale, fabs(result.numeric));
    return result;
}

static double error_of(const probe *slopes) {
    return slopes->numeric - slopes->analytic;
}

// All that has been tried along one line.
typedef struct search {
    const vg_checker *check;
    double absolute_tolerance;
    probe closest;  // to the analytic value
    probe clearest; // whose difference from it is the most times its doubt
    double clarity;
} search;

static double share_of(const search *state, const probe *slopes, double absolute_tolerance) {
    double error = fabs(error_of(slopes));
    double allowed = absolute_tolerance + state->check->options.relative_tolerance * slopes->scale;
    return error == 0 ? 0 : isfinite(error) ? error / allowed : INFINITY;
}

static bool is_resolved(const search *state, const probe *slopes, double factor) {
    const vg_gradcheck_options *options = &state->check->options;
    return !(slopes->resolution / factor >
             options->absolute_tolerance + options->relative_tolerance * slopes->scale);
}

static bool agrees(const search *state) {
    return share_of(state, &state->closest, state->absolute_tolerance) <= 1;
}

static void consider(search *state, const probe *slopes, const probe *neighbour) {
    double tolerance = state->absolute_tolerance;
    if (share_of(state, slopes, tolerance) < share_of(state, &state->closest, tolerance))
        state->closest = *slopes;
    double doubt = fabs(error_of(slopes) - error_of(neighbour)) + fabs(slopes->gap) + slopes->resolution +
                   slopes->swallowed;
    double clarity = fabs(error_of(slopes)) / doubt;
    if (!(clarity > state->clarity)) return;
    state->clarity = clarity;
    state->clearest = *slopes;
}

// Curvature parts the two slopes by an amount that shrinks with the step. At a corner the gap stays.
static bool is_corner(const probe *slopes, const probe *larger) {
    return fabs(slopes->gap - larger->gap) + fabs(error_of(slopes) - error_of(larger)) <
           fabs(slopes->gap) / beyond_doubt;
}

static bool changed_anything(const probe *slopes) {
    return slopes->numeric != 0 || slopes->resolution != 0;
}

// A step that changes nothing, where a larger one does, may have been rounded away and proves nothing.
static void try_other_steps(vg_checker *check, const vg_line *line, search *state, probe first) {
    probe last = first;
    for (int i = 0; i < SMALLER_STEPS && changed_anything(&last) && is_resolved(state, &last, 0.1); i++) {
        probe next = take_probe(check, line, last.step / 10);
        if (!changed_anything(&next)) break;
        consider(state, &next, &last);
        if (agrees(state) || is_corner(&next, &last) || state->clarity > beyond_doubt) return;
        last = next;
    }
    last = first;
    for (int i = 0; i < LARGER_STEPS && !agrees(state) && (i == 0 || !is_resolved(state, &last, 1)); i++) {
        probe next = take_probe(check, line, last.step * 100);
        consider(state, &next, &last);
        consider(state, &last, &next);
        last = next;
    }
}

static vg_comparison compare(vg_checker *check, vg_line line) {
    if (!vg_check_prepare_point(check, line.point)) return (vg_comparison){.line = line};
    probe first = take_probe(check, &line, check->options.step);
    search state = {check, vg_variable_at(check, line.variable)->absolute_tolerance, first, first, 0};
    if (!agrees(&state) && isfinite(first.analytic)) try_other_steps(check, &line, &state, first);
    bool differs = !agrees(&state) && (state.clarity > clearly || !isfinite(first.analytic));
    const probe *shown = differs ? &state.clearest : &state.closest;
    // A tolerance that was tightened for a small gradient holds only against a clear difference.
    double share =
        share_of(&state, shown, differs ? state.absolute_tolerance : check->options.absolute_tolerance);
    vg_finding finding = differs ? VG_DIFFERS : share <= 1 ? VG_AGREES : VG_UNCLEAR;
    return (vg_comparison){finding, line, shown->analytic, shown->numeric, share, .step = shown->step};
}

// The points nearby open a gate that starts at zero. Two must fail, since one can lie on a kink by chance.
static vg_comparison behind_gates(vg_checker *check, vg_comparison here) {
    vg_line line = here.line;
    line.point = 1;
    vg_comparison nearby = compare(check, line);
    line.point = 2;
    return nearby.finding == VG_DIFFERS && compare(check, line).finding == VG_DIFFERS ? nearby : here;
}

vg_comparison vg_check_line(vg_checker *check, vg_line line) {
    vg_comparison here = compare(check, line);
    here.only_here = !isfinite(here.analytic);
    if (here.finding == VG_AGREES && check->has_closed_gate) return behind_gates(check, here);
    if (here.finding == VG_AGREES || here.only_here) return here;
    for (line.point = 1; line.point < VG_CHECK_POINTS; line.point++) {
        vg_comparison nearby = compare(check, line);
        if (nearby.finding == VG_DIFFERS) return here.finding == VG_DIFFERS ? here : nearby;
        if (nearby.finding == VG_UNCLEAR) continue;
        // Several kinks can cancel and look smooth, so only the ops themselves can tell that there is none.
        here.only_here = here.finding == VG_DIFFERS && !vg_check_bends(check, &here.line, here.step);
        if (!here.only_here) here.finding = VG_KINK;
        break;
    }
    return here;
}

static vg_comparison bisect(vg_checker *check, vg_line line) {
    while (line.end - line.first > 1) {
        vg_line lower = line;
        lower.end = line.first + (line.end - line.first) / 2;
        line.first = lower.end;
        if (compare(check, lower).finding == VG_DIFFERS) line = lower;
    }
    line.point = 0;
    return vg_check_line(check, line);
}

// At the given point a kink can lead the search to a sound element, so it gets a second try nearby.
vg_comparison vg_check_narrow(vg_checker *check, vg_comparison failure) {
    vg_line line = failure.line;
    if (line.end - line.first == 1) return failure;
    vg_comparison narrowed = bisect(check, line);
    if (narrowed.finding != VG_DIFFERS && line.point++ == 0) narrowed = bisect(check, line);
    return narrowed.finding == VG_DIFFERS ? narrowed : failure;
}
