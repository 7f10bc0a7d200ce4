// Draws the loss and the held-out Dice of a run as two charts in one SVG file, with a legend of the classes.
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "run_log.h"

enum { POINTS = 200, CHART_WIDTH = 360, CHART_HEIGHT = 220, MARGIN = 56, TICKS = 4 };
enum { LEGEND_COLUMNS = 3, LEGEND_WIDTH = 258, LEGEND_LINE = 18, SAMPLE_WIDTH = 28, LONGEST_NAME = 32 };

// Means over equal stretches of steps.
typedef struct curve {
    double steps[POINTS], values[POINTS], counts[POINTS];
} curve;

// The classes follow.
enum { LOSS, MEAN_DICE, FIRST_CLASS };

static void add_point(curve *line, int64_t step, int64_t steps, double value) {
    if (!isfinite(value) || step > steps) return;
    int64_t i = (step - 1) * POINTS / steps;
    line->counts[i]++;
    line->steps[i] += ((double)step - line->steps[i]) / line->counts[i];
    line->values[i] += (value - line->values[i]) / line->counts[i];
}

// ---- Names ----

// A name comes from a stranger's file, and must stay text in a browser. `most` counts characters.
static void write_text(FILE *svg, const char *name, int most) {
    const file_path shown = printable(name);
    for (const char *next = shown.text; *next; next++) {
        if (((unsigned char)*next & 0xC0) != 0x80 && most-- == 0) {
            fputs("...", svg);
            return;
        }
        if (strchr("<>&\"'", *next)) {
            fprintf(svg, "&#%d;", *next);
        } else if (strncmp(next, "\xEF\xBF\xBE", 3) == 0 || strncmp(next, "\xEF\xBF\xBF", 3) == 0) {
            fputc('?', svg); // these two are UTF-8, but XML forbids them
            next += 2;
        } else {
            fputc(*next, svg);
        }
    }
}

static void write_name(FILE *svg, const char *const *names, int64_t index, int most) {
    const char *name = index == MEAN_DICE ? "mean" : names[index - FIRST_CLASS];
    if (name && *name)
        write_text(svg, name, most);
    else
        fprintf(svg, "class %" PRId64, index - FIRST_CLASS + 1);
}

// ---- Charts ----

// The colours are Okabe and Ito's, which the colour-blind can tell apart. Further classes repeat them in
// dashes.
static void write_stroke(FILE *svg, int64_t index) {
    static const char *const colours[] = {"#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"},
                             *const dashes[] = {"none", "6 3", "2 2", "8 2 2 2"};
    enum { COLOURS = sizeof colours / sizeof *colours, DASHES = sizeof dashes / sizeof *dashes };
    const int64_t number = index - FIRST_CLASS;
    if (number < 0)
        fputs(index == LOSS ? "stroke=\"#0072b2\" stroke-width=\"2\"" : "stroke=\"black\" stroke-width=\"3\"",
              svg);
    else
        fprintf(svg, "stroke=\"%s\" stroke-width=\"1.5\" stroke-dasharray=\"%s\"", colours[number % COLOURS],
                dashes[number / COLOURS % DASHES]);
}

// Opens a group, which the caller closes after drawing the curves.
static void begin_chart(FILE *svg, int left, const char *title, double steps, double top) {
    fprintf(svg, "<g transform=\"translate(%d %d)\">\n<text y=\"-14\" font-size=\"14\">%s</text>\n", left,
            MARGIN, title);
    for (int i = 0; i <= TICKS; i++) {
        int x = CHART_WIDTH * i / TICKS, y = CHART_HEIGHT * (TICKS - i) / TICKS;
        fprintf(
            svg,
            "<path d=\"M0 %dh%d\" stroke=\"#ddd\"/><text x=\"-6\" y=\"%d\" text-anchor=\"end\">%.3g</text>\n",
            y, CHART_WIDTH, y + 4, top * i / TICKS);
        fprintf(svg, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%.0f</text>\n", x, CHART_HEIGHT + 18,
                steps * i / TICKS);
    }
    fprintf(svg, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">step</text>\n", CHART_WIDTH / 2,
            CHART_HEIGHT + 38);
}

// A browser shows the title of the curve under the pointer, which tells many classes apart.
static void draw_curve(FILE *svg, const curve *curves, const char *const *names, int64_t index, double steps,
                       double top) {
    const curve *line = &curves[index];
    fputs("<polyline fill=\"none\" ", svg);
    write_stroke(svg, index);
    fputs(" points=\"", svg);
    for (int i = 0; i < POINTS; i++)
        if (line->counts[i] > 0)
            fprintf(svg, "%.1f,%.1f ", CHART_WIDTH * line->steps[i] / steps,
                    CHART_HEIGHT * (1 - line->values[i] / top));
    fputs("\">", svg);
    if (index != LOSS) {
        fputs("<title>", svg);
        write_name(svg, names, index, PATH_MAX);
        fputs("</title>", svg);
    }
    fputs("</polyline>\n", svg);
}

static void draw_legend_entry(FILE *svg, const char *const *names, int64_t index) {
    const int place = (int)(index - MEAN_DICE), x = MARGIN + place % LEGEND_COLUMNS * LEGEND_WIDTH,
              y = CHART_HEIGHT + 2 * MARGIN + place / LEGEND_COLUMNS * LEGEND_LINE;
    fprintf(svg, "<path d=\"M%d %dh%d\" ", x, y, SAMPLE_WIDTH);
    write_stroke(svg, index);
    fprintf(svg, "/><text x=\"%d\" y=\"%d\">", x + SAMPLE_WIDTH + 6, y + 4);
    write_name(svg, names, index, LONGEST_NAME);
    fputs("</text>\n", svg);
}

static void write_svg(FILE *svg, const curve *curves, const char *const *names, const run_log *log,
                      double steps) {
    static const char *const titles[] = {[VG_TASK_SEGMENTATION] = "Dice on held-out patches",
                                         [VG_TASK_CLASSIFICATION] = "AUC on held-out scans",
                                         [VG_TASK_REGRESSION] = "MAE on held-out scans"};
    const int64_t classes = log->classes;
    const int64_t end = FIRST_CLASS + classes, legend_lines = classes ? classes / LEGEND_COLUMNS + 1 : 0;
    fprintf(svg,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" font-family=\"sans-serif\" "
            "font-size=\"12\">\n<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
            2 * CHART_WIDTH + 3 * MARGIN, CHART_HEIGHT + 2 * MARGIN + (int)legend_lines * LEGEND_LINE);
    double top = 0.2;
    for (int i = 0; i < POINTS; i++) top = fmax(top, ceil(curves[LOSS].values[i] * 5) / 5);
    begin_chart(svg, MARGIN, "Training loss", steps, top);
    draw_curve(svg, curves, names, LOSS, steps, top);
    fputs("</g>\n", svg);
    top = 0;
    for (int i = 0; i < POINTS && log->task == VG_TASK_REGRESSION; i++)
        top = fmax(top, curves[MEAN_DICE].values[i]);
    if (top == 0) top = 1;
    begin_chart(svg, CHART_WIDTH + 2 * MARGIN, titles[log->task], steps, top);
    for (int64_t index = MEAN_DICE; index < end; index++) draw_curve(svg, curves, names, index, steps, top);
    fputs("</g>\n", svg);
    for (int64_t index = MEAN_DICE; classes && index < end; index++) draw_legend_entry(svg, names, index);
    fputs("</svg>\n", svg);
}

void draw_curves(const run_log *log, int64_t steps, const char *const *names) {
    curve *curves = allocate(log->ctx, FIRST_CLASS + log->classes, sizeof *curves);
    if (!curves) return;
    rewind_log(log);
    for (log_row row; next_row(log, &row);) {
        add_point(&curves[LOSS], row.step, steps, row.loss);
        add_point(&curves[MEAN_DICE], row.step, steps, row.dice);
        for (int64_t c = 0; c < log->classes; c++)
            add_point(&curves[FIRST_CLASS + c], row.step, steps, row.class_dice[c]);
    }
    file_path path = path_in(log->folder, "curves.svg");
    FILE *svg = fopen(path.text, "we");
    if (svg) write_svg(svg, curves, names, log, (double)steps);
    if (!svg || fclose(svg) != 0)
        vg_fail(log->ctx, VG_ERROR_IO, "cannot write %s: %s", path.text, strerror(errno));
    free(curves);
}
