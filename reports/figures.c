/* Each figure is a constant script and a function that writes its data. The data are numbers and labels made
 * from numbers: no name from a run ever reaches gnuplot. */
#include "reports/figures.h"

#include "engine/base/size.h"
#include "optimizer/fit.h"
#include "optimizer/solver.h"
#include "reports/plotter.h"

enum { MAX_CURVES = 6, MAX_BARS = 10, MAX_LEVELS = 12, LEAST_NODES = 10 };

typedef struct {
    const dt_calibration *run;
    const dt_verdict *verdict; /* NULL, as are the next two, with no solutions */
    dt_solver *solver;
    const dt_trace *trace;
    dt_group group;
} source;

static const char STYLE[] = "set terminal svg size 560,380 dynamic noenhanced font 'sans-serif,14'\n"
                            "set encoding utf8\n"
                            "blue = '#0072b2'; orange = '#e69f00'; green = '#009e73'\n"
                            "red = '#d55e00'; pink = '#cc79a7'; sky = '#56b4e9'; grey = '#666666'\n"
                            "set for [i=1:6] linetype i lw 2 pt 7 ps 0.5 lc rgb "
                            "word('#0072b2 #d55e00 #009e73 #e69f00 #cc79a7 #56b4e9', i)\n"
                            "set border 3 lc rgb '#444444'\n"
                            "set tics nomirror out scale 0.6,0\n"
                            "set grid ytics lt 1 lw 0.6 lc rgb '#dddddd'\n"
                            "set key above left Left reverse samplen 1.5\n"
                            "set errorbars 0.6\n"
                            "set rmargin 3\n";

/* Whether item `at` is among at most `most` that are spread evenly, the first and last included. */
static bool is_shown(int32_t at, int32_t count, int32_t most)
{
    return count <= most || at == 0 || at * (most - 1) / (count - 1) != (at - 1) * (most - 1) / (count - 1);
}

/* NaN, which gnuplot skips, where the trace or memory does not reach. */
static double predict_rate(const source *from, const dt_solution *load, dt_shape shape)
{
    const dt_question question = {.batch = load->batch, .context = load->context};
    dt_solution solution;
    dt_error error;
    return dt_solver_predict(from->solver, &question, shape, &solution, &error) == DT_OK
               ? solution.fixed.tokens_per_second
               : (double)NAN;
}

#define SPEED_SCRIPT                                                                                  \
    "stats $data using 1 nooutput\n"                                                                  \
    "array known[3]\n"                                                                                \
    "do for [i=1:3] { stats $data using (valid(6+i) ? 1 : 0) name 'D' nooutput; known[i] = D_sum }\n" \
    "set logscale x 2; set xrange [STATS_min/1.25:STATS_max*1.25]; set yrange [0:*]\n"                \
    "set offsets 0, 0, graph 0.04, 0; set xlabel 'Batch size'\n"                                      \
    "plot $data using 1:(y(2)) with linespoints lt 1 lw 1.5 lc rgb grey title 'off', "                \
    "for [i=1:3] $data using 1:(y(6+i)) with linespoints lt 3+i lw 1.2 pt 2+2*i "                     \
    "title (known[i] > 0 ? word('3,1,4 5,4,8 5,8,64', i) : ''), "                                     \
    "$data using 1:(y(3)):(y(4)):(y(5)) with yerrorlines lt 1 title 'best fixed', "                   \
    "$data using 1:(y(6)) with linespoints lt 2 dt (10,10) pt 12 ps 1.1 title 'auto'\n"

static const char SPEED[] = "y(c) = column(c); set ylabel 'Tokens per second'\n" SPEED_SCRIPT;
static const char SPEEDUP[] = "y(c) = column(c) / column(2); set ylabel 'Speed-up'\n" SPEED_SCRIPT;

static void write_speeds(const source *from, dt_buffer *data)
{
    static const dt_shape defaults[] = {{3, 1, 4}, {5, 4, 8}, {5, 8, 64}};
    for (int32_t at = 0; at < from->group.n_solutions; at++) {
        const dt_solution *load = &from->group.solutions[at];
        dt_buffer_printf(data, "%d %g %g %g %g %g", load->batch, load->plain_tokens_per_second,
                         load->fixed.tokens_per_second, load->fixed.low, load->fixed.high,
                         dt_solution_auto(load)->tokens_per_second);
        for (size_t shape = 0; shape < DT_COUNT(defaults); shape++) {
            dt_buffer_printf(data, " %g", predict_rate(from, load, defaults[shape]));
        }
        dt_buffer_puts(data, "\n");
    }
}

static const char SHAPES[] =
    "stats $data using 1:2 nooutput; stats $data using (log($4)) name 'S' nooutput\n"
    "set cbrange [(S_min < -0.3 ? S_min : -0.3):(S_max > 0.3 ? S_max : 0.3)]\n"
    "set palette defined ((S_min < -0.3 ? S_min : -0.3) '#ee9a62', 0 '#f7f7f7', "
    "(S_max > 0.3 ? S_max : 0.3) '#5aaee0')\n"
    "set xrange [-0.5:STATS_max_x+0.5]; set yrange [0.5:STATS_max_y+0.5]; set ytics 1\n"
    "unset colorbox; unset grid; unset key; set xlabel 'Tokens verified'; set ylabel 'Depth'\n"
    "plot $data using 1:2:(0.48):(0.47):(log($4)):xtic(3) with boxxyerror fs solid noborder lc palette, "
    "$data using 1:($5 > 0 ? $2 : NaN):(0.48):(0.47) with boxxyerror fs empty lw 2 lc rgb 'black', "
    "$data using 1:2:(sprintf('%.2f', $4)) with labels font ',12'\n";

static bool write_shape_column(const source *from, int32_t column, int32_t total, dt_buffer *data)
{
    const dt_solution *load = from->verdict->best;
    const dt_shape limits = from->trace->limits;
    const size_t n_before = data->n_bytes;
    const bool measured =
        dt_costs_cover(&dt_solver_plan(from->solver)->costs, load->batch, load->context, load->batch * total);
    const int32_t max_depth = DT_MIN(DT_MIN(limits.depth, total - 1), DT_MAX(MAX_LEVELS, load->shape.depth));
    for (int32_t depth = 1; depth <= max_depth; depth++) {
        double rate = 0;
        for (int32_t top_k = 1; top_k <= limits.top_k; top_k++) {
            if (total <= dt_shape_pool(depth, top_k)) {
                rate = fmax(rate, predict_rate(from, load, (dt_shape){depth, top_k, total}));
            }
        }
        if (rate > 0) {
            dt_buffer_printf(data, "%d %d %d%s %g %d\n", column, depth, total, measured ? "" : "*",
                             rate / load->plain_tokens_per_second,
                             depth == load->shape.depth && total == load->shape.total);
        }
    }
    return data->n_bytes > n_before;
}

static void write_shapes(const source *from, dt_buffer *data)
{
    int32_t column = 0;
    for (int32_t total = 2; total <= from->trace->limits.total; total++) {
        const int32_t odd_part = total / (total & -total);
        if (odd_part == 1 || (odd_part == 3 && total < 64) || total == from->verdict->best->shape.total) {
            column += write_shape_column(from, column, total, data);
        }
    }
}

static const char VERIFY[] =
    "stats $data using 1:4 nooutput; stats $data using 3 name 'LOW' nooutput\n"
    "set logscale x 2; set xrange [STATS_min_x/1.25:STATS_max_x*1.25]\n"
    "if (STATS_max_y > 20 * LOW_min) { set logscale y 2; set yrange [LOW_min/1.2:STATS_max_y*1.2] } "
    "else { set yrange [0:STATS_max_y*1.05] }\n"
    "set xlabel 'Rows in the pass'; set ylabel 'Milliseconds'\n"
    "plot for [i=0:STATS_blocks-1] $data index i using 1:2:3:4 with yerrorlines lt i+1 lw 1.5 ps 0.35 "
    "title columnheader(1)\n";

static const dt_timings *first_cell(const source *from)
{
    const dt_timings *cell = from->verdict ? dt_facts_cell(from->run, from->verdict->best, 1) : NULL;
    return cell ? cell : from->run->cells;
}

static bool is_beside(const dt_timings *cell, const dt_timings *first)
{
    return cell->context == first->context && cell->sampler == first->sampler &&
           dt_timings_curve(cell, DT_PHASE_VERIFY).n_knots > 0;
}

static void write_verify(const source *from, dt_buffer *data)
{
    const dt_calibration *run = from->run;
    const dt_timings *first = first_cell(from);
    int32_t n_curves = 0;
    for (int32_t at = 0; at < run->n_cells; at++) {
        n_curves += is_beside(&run->cells[at], first);
    }
    for (int32_t at = 0, n_seen = 0; at < run->n_cells; at++) {
        const dt_timings *cell = &run->cells[at];
        if (!is_beside(cell, first) || !is_shown(n_seen++, n_curves, MAX_CURVES)) {
            continue;
        }
        const dt_curve curve = dt_timings_curve(cell, DT_PHASE_VERIFY);
        dt_buffer_printf(data, "%s\"batch %d\"\n", n_seen > 1 ? "\n\n" : "", cell->batch);
        for (int32_t knot = 0; knot < curve.n_knots; knot++) {
            const dt_spread spread = dt_timings_spread(cell, DT_PHASE_VERIFY, curve.rows[knot]);
            dt_buffer_printf(data, "%d %g %g %g\n", curve.rows[knot], spread.median_ms, spread.min_ms,
                             spread.max_ms);
        }
    }
}

#define BARS_SCRIPT                                               \
    "set style data histograms; set style histogram rowstacked\n" \
    "set style fill solid noborder; set boxwidth 0.65\n"          \
    "stats $data using 2 nooutput; set xrange [-0.7:STATS_records-0.3]\n"

static const char ROUNDS[] = BARS_SCRIPT
    "set yrange [0:*]; set offsets 0, 0, graph 0.04, 0\n"
    "set bmargin 5; set xlabel 'Batch size and shape' offset 0,-0.8\n"
    "set ylabel 'Time, in plain passes'\n"
    "plot $data using 2:xtic(1) lc rgb sky title 'verify', $data using 3 lc rgb orange title 'draft', "
    "$data using 0:4 with points pt 13 ps 0.9 lc rgb 'black' title 'tokens a round'\n";

static void write_rounds(const source *from, dt_buffer *data)
{
    for (int32_t at = 0; at < from->group.n_solutions; at++) {
        const dt_solution *load = &from->group.solutions[at];
        load = load == from->verdict->best ? &from->verdict->round : load;
        const double plain_ms = dt_facts_plain_ms(load);
        if (is_shown(at, from->group.n_solutions, MAX_BARS)) {
            dt_buffer_printf(data, "\"%d\\n%s\" %g %g %g\n", load->batch,
                             from->group.n_solutions <= 7 ? dt_shape_format(load->shape).text : "",
                             load->fixed.verify_ms / plain_ms, load->fixed.draft_ms / plain_ms,
                             load->fixed.tokens_per_round);
        }
    }
}

static const char RANKS[] = BARS_SCRIPT
    "set yrange [0:100]; set xlabel 'Depth'; set ylabel 'True token found, %'\n"
    "plot $data using 2:xtic(1) lc rgb blue title 'first guess', $data using 3 lc rgb sky title 'second', "
    "$data using 4 lc rgb green title 'third', $data using 5 lc rgb orange title 'later'\n";

static void write_ranks(const source *from, dt_buffer *data)
{
    for (int32_t depth = 0; depth < DT_MIN(from->trace->limits.depth, MAX_LEVELS); depth++) {
        double shares[DT_MAX_TOP_K] = {0};
        if (dt_fit_ranks(from->trace, depth, shares) < LEAST_NODES) {
            break;
        }
        for (int32_t rank = 4; rank < DT_MAX_TOP_K; rank++) {
            shares[3] += shares[rank];
        }
        dt_buffer_printf(data, "%d %g %g %g %g\n", depth + 1, 100 * shares[0], 100 * shares[1],
                         100 * shares[2], 100 * shares[3]);
    }
}

static const char CONFIDENCE[] =
    "set xrange [0:100]; set yrange [0:100]; unset key\n"
    "set xlabel 'Predicted chance of acceptance, %'; set ylabel 'Accepted, %'\n"
    "plot x lw 1 dt (6,4) lc rgb grey, $data using 1:2:3:4 with yerrorlines lt 1\n";

static void write_confidence(const source *from, dt_buffer *data)
{
    const dt_reliability check = from->trace->n_prompts > 1 ? dt_fit_check(from->trace) : (dt_reliability){0};
    for (int bin = 0; bin < DT_RELIABILITY_BINS; bin++) {
        const double share = check.accepted[bin];
        if (check.n_nodes[bin] >= LEAST_NODES) {
            const double margin = 2 * sqrt(share * (1 - share) / check.n_nodes[bin]);
            dt_buffer_printf(data, "%g %g %g %g\n", 100 * check.predicted[bin], 100 * share,
                             100 * fmax(share - margin, 0), 100 * fmin(share + margin, 1));
        }
    }
}

static const char VALIDATION[] =
    "stats $data using 1 name 'X' nooutput; stats $data using 3 name 'L' nooutput\n"
    "stats $data using 4 name 'H' nooutput; stats $data using 5 name 'U' nooutput\n"
    "low = (X_min < L_min ? X_min : L_min) / 1.15; high = (X_max > H_max ? X_max : H_max) * 1.15\n"
    "if (high > 12 * low && low > 0) { set logscale xy 2 }\n"
    "set xrange [low:high]; set yrange [low:high]\n"
    "set xlabel 'Measured tokens per second'; set ylabel 'Predicted'\n"
    "plot x lw 1 dt (6,4) lc rgb grey notitle, "
    "$data using 1:($5 > 0 ? NaN : $2):3:4 with yerrorbars lt 1 lw 1.5 title (U_min < 1 ? 'traced prompts' : "
    "''), "
    "$data using 1:($5 > 0 ? $2 : NaN):3:4 with yerrorbars lt 2 lw 1.5 pt 5 title (U_max > 0 ? 'unseen "
    "prompts' "
    ": '')\n";

static void write_validation(const source *from, dt_buffer *data)
{
    for (int32_t at = 0; at < from->run->n_points; at++) {
        const dt_point *point = &from->run->points[at];
        if (point->measured > 0 && point->predicted > 0) {
            dt_buffer_printf(data, "%g %g %g %g %d\n", point->measured, point->predicted, point->low,
                             point->high, point->unseen);
        }
    }
}

/* What a figure shows, and so what its caption must name. All from OF_TRACE on need a plan. */
typedef enum { OF_RUN, OF_CELLS, OF_TRACE, OF_GROUP, OF_LOAD } scope;

typedef struct {
    const char *name;
    scope of;
    const char *script;
    void (*write)(const source *from, dt_buffer *data); /* nothing, when there is no data */
    const char *title, *caption;
} figure;

static const figure FIGURES[] = {
    {"speedup", OF_GROUP, SPEEDUP, write_speeds, "Speed-up by batch size",
     "Bars are 95% intervals. Shapes are common defaults that the trace covers; their costs may be "
     "extrapolated."},
    {"speed", OF_GROUP, SPEED, write_speeds, "Speed by batch size", "The same, summed over the batch."},
    {"shapes", OF_LOAD, SHAPES, write_shapes, "Speed-up by shape",
     "Each cell has its best top-k; * marks extrapolated costs. The plan's shape is outlined, unless it is "
     "off."},
    {"rounds", OF_GROUP, ROUNDS, write_rounds, "Where a round's time goes",
     "A shape gains when its diamond is above its bar. If the best load's plan is off, the smallest tree "
     "stands in."},
    {"verify", OF_CELLS, VERIFY, write_verify, "The cost of verifying",
     "Medians, with the range of the repeats. Where the curve is flat, a larger tree is nearly free."},
    {"ranks", OF_TRACE, RANKS, write_ranks, "Acceptance by depth and rank",
     "Which of the draft's guesses was the target's token, given that its parent was."},
    {"confidence", OF_TRACE, CONFIDENCE, write_confidence, "Calibration of confidence",
     "On prompts left out of the fit. The diagonal is perfect; bars are two standard errors."},
    {"validation", OF_RUN, VALIDATION, write_validation, "Predicted against measured",
     "The diagonal is perfect; bars are the predictions' 95% intervals."},
};

static void write_caption(const source *from, const figure *drawn, dt_buffer *html)
{
    dt_document document = {.out = html, .markup = DT_MARKUP_HTML};
    dt_buffer_puts(html, "<figcaption>");
    dt_document_heading(&document, "%s", drawn->title);
    if (drawn->of == OF_CELLS) {
        const dt_timings *cell = first_cell(from);
        dt_document_add(&document, "Context %d, %s. ", cell->context, dt_facts_sampler_name(cell->sampler));
    } else if (drawn->of >= OF_TRACE) {
        const dt_solution *load = from->verdict->best;
        dt_document_add(&document, "Temperature %g", (double)load->temperature);
        if (drawn->of >= OF_GROUP) {
            dt_document_add(&document, ", context %d", load->context);
        }
        if (drawn->of == OF_LOAD) {
            dt_document_add(&document, ", batch %d", load->batch);
        }
        dt_document_add(&document, "%s. ", from->run->borrowed ? ", borrowed acceptance" : "");
    }
    dt_document_say(&document, "%s", drawn->caption);
    dt_buffer_puts(html, "</figcaption>\n");
}

static dt_status draw(const source *from, const figure *drawn, dt_buffer *html, dt_error *error)
{
    dt_buffer data = {0};
    dt_buffer script = {0};
    if (drawn->of < OF_TRACE || from->solver) {
        drawn->write(from, &data);
    }
    dt_status status = dt_buffer_status(&data, error);
    if (status == DT_OK && data.n_bytes > 0) {
        dt_buffer_printf(&script, "$data << END\n%sEND\n%s%s", data.data, STYLE, drawn->script);
        dt_buffer_printf(html, "<figure id=\"%s\">\n", drawn->name);
        write_caption(from, drawn, html);
        status = dt_plotter_draw(&script, drawn->name, html, error);
        dt_buffer_puts(html, "</figure>\n");
    }
    dt_buffer_free(&data);
    dt_buffer_free(&script);
    return status;
}

dt_status dt_figures_draw(const dt_calibration *run, const dt_verdict *verdict, dt_buffer *html,
                          dt_error *error)
{
    source from = {.run = run, .verdict = verdict};
    if (verdict && run->n_traces > 0) {
        const dt_solution *load = verdict->best;
        DT_TRY(dt_solver_create(run, load->temperature, load->shared_noise ? DT_NOISE_SHARED : DT_NOISE_NONE,
                                &from.solver, error));
        from.trace = dt_solver_trace(from.solver);
        from.group = dt_facts_group(run, load->temperature, load->context);
    }
    dt_status status = DT_OK;
    for (size_t at = 0; at < DT_COUNT(FIGURES) && status == DT_OK; at++) {
        status = draw(&from, &FIGURES[at], html, error);
    }
    dt_solver_destroy(from.solver);
    return status;
}
