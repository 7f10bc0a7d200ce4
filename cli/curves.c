// Draws the loss and the held-out Dice of a run as two charts in one SVG file.
#include <errno.h>
#include <math.h>
#include <string.h>

#include "run_log.h"

enum { POINTS = 200, CHART_WIDTH = 360, CHART_HEIGHT = 220, MARGIN = 56, TICKS = 4 };

// Means over equal stretches of steps.
typedef struct curve {
    const char *title, *colour;
    double steps[POINTS], values[POINTS], counts[POINTS];
    double top;
} curve;

static void add_point(curve *line, int64_t step, int64_t steps, double value) {
    if (!isfinite(value) || step > steps) return;
    int64_t i = (step - 1) * POINTS / steps;
    line->counts[i]++;
    line->steps[i] += ((double)step - line->steps[i]) / line->counts[i];
    line->values[i] += (value - line->values[i]) / line->counts[i];
}

static void draw_chart(FILE *svg, int left, const curve *line, double steps) {
    fprintf(svg, "<g transform=\"translate(%d %d)\">\n<text y=\"-14\" font-size=\"14\">%s</text>\n", left,
            MARGIN, line->title);
    for (int i = 0; i <= TICKS; i++) {
        int x = CHART_WIDTH * i / TICKS, y = CHART_HEIGHT * (TICKS - i) / TICKS;
        fprintf(
            svg,
            "<path d=\"M0 %dh%d\" stroke=\"#ddd\"/><text x=\"-6\" y=\"%d\" text-anchor=\"end\">%.3g</text>\n",
            y, CHART_WIDTH, y + 4, line->top * i / TICKS);
        fprintf(svg, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%.0f</text>\n", x, CHART_HEIGHT + 18,
                steps * i / TICKS);
    }
    fprintf(svg, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">step</text>\n", CHART_WIDTH / 2,
            CHART_HEIGHT + 38);
    fprintf(svg, "<polyline fill=\"none\" stroke-width=\"2\" stroke=\"%s\" points=\"", line->colour);
    for (int i = 0; i < POINTS; i++)
        if (line->counts[i] > 0)
            fprintf(svg, "%.1f,%.1f ", CHART_WIDTH * line->steps[i] / steps,
                    CHART_HEIGHT * (1 - line->values[i] / line->top));
    fputs("\"/>\n</g>\n", svg);
}

void draw_curves(const run_log *log, int64_t steps) {
    if (!vg_ok(log->ctx)) return;
    curve loss = {"Training loss", "#0072b2", .top = 0.2},
          dice = {"Dice on held-out patches", "#d55e00", .top = 1};
    rewind_log(log);
    for (log_row row; next_row(log, &row);) {
        add_point(&loss, row.step, steps, row.loss);
        add_point(&dice, row.step, steps, row.dice);
    }
    for (int i = 0; i < POINTS; i++) loss.top = fmax(loss.top, ceil(loss.values[i] * 5) / 5);

    file_path path = path_in(log->folder, "curves.svg");
    FILE *svg = fopen(path.text, "we");
    if (svg) {
        fprintf(
            svg,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" font-family=\"sans-serif\" "
            "font-size=\"12\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
            2 * CHART_WIDTH + 3 * MARGIN, CHART_HEIGHT + 2 * MARGIN);
        draw_chart(svg, MARGIN, &loss, (double)steps);
        draw_chart(svg, CHART_WIDTH + 2 * MARGIN, &dice, (double)steps);
        fputs("</svg>\n", svg);
    }
    if (!svg || fclose(svg) != 0)
        vg_fail(log->ctx, VG_ERROR_IO, "cannot write %s: %s", path.text, strerror(errno));
}
