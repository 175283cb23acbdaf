// Shows the loss, the learning rate, the throughput and the time left on stderr: a bar on a terminal or with TENTER_BAR
// set, as in a notebook, and otherwise a plain line for each line of the log. A figure that is not known is left out.
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <tenter/plugin.h>
#include <unistd.h>

enum { NOTEBOOK_COLUMNS = 100 };

typedef struct progress {
    int drawn, terminal, colour; // whether there is a bar; whether its line can be erased
    double loss, seconds, items; // of a step, smoothed
    const char *unit;
    double since_drawn;
    int64_t steps; // since this run started or resumed
} progress;

typedef struct line {
    char text[512];
    int length;
} line;

TN_PRINTF(2, 3) static void append(line *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out->text + out->length, sizeof out->text - (size_t)out->length, format, arguments);
    va_end(arguments);
    out->length = (int)strlen(out->text);
}

static tn_status create(tn_instance *self) {
    progress *bar = self->state;
    const char *terminal = getenv("TERM"), *no_colour = getenv("NO_COLOR");
    bar->terminal = self->run->world.rank == 0 && isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    bar->drawn = bar->terminal || (self->run->world.rank == 0 && getenv("TENTER_BAR"));
    bar->loss = self->run->pipeline.size > 1 ? NAN : 0;
    bar->colour = bar->terminal && !(no_colour && *no_colour);
    return TN_OK;
}

static line describe(tn_instance *self, const char *loss_name, double loss, double rate) {
    const progress *bar = self->state;
    const tn_run *run = self->run;
    line out = {0};
    append(&out, "step %" PRId64 "/%" PRId64, run->step, run->total_steps);
    if (!isnan(loss)) append(&out, "  %s %.4f", loss_name, loss);
    append(&out, "  lr %.2e", rate);
    if (!(bar->seconds > 0)) return out;
    const int64_t left = (int64_t)fmin(bar->seconds * (double)(run->total_steps - run->step) + 0.5, 1e15);
    append(&out, "  %.*f %s/s  ", bar->items < 10 * bar->seconds ? 2 : 0, bar->items / bar->seconds, bar->unit);
    if (left >= 3600)
        append(&out, "%" PRId64 ":%02" PRId64 ":%02" PRId64 " left", left / 3600, left / 60 % 60, left % 60);
    else
        append(&out, "%" PRId64 ":%02" PRId64 " left", left / 60, left % 60);
    return out;
}

// Replaces the bar. Where nothing can be erased, spaces cover it.
static void show(const progress *bar, const char *text, const char *end) {
    const int covers = bar->drawn && !bar->terminal;
    fprintf(stderr, "%s%-*s%s%s", bar->drawn ? "\r" : "", covers ? NOTEBOOK_COLUMNS : 0, text,
            bar->terminal ? "\033[K" : "", end);
}

static void draw(tn_instance *self, double rate) {
    const progress *bar = self->state;
    struct winsize window;
    const int columns = !bar->terminal                                                    ? NOTEBOOK_COLUMNS
                        : ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col
                                                                                          : 80;
    const line figures =
        describe(self, self->run->pipeline.size > 1 ? "logged loss" : "smoothed loss", bar->loss, rate);
    const int width = (int)fmin(columns - figures.length - 4, 40);
    const int done = (int)((double)width * (double)self->run->step / (double)self->run->total_steps);
    line out = {0};
    if (width >= 5) {
        append(&out, "[%s", bar->colour ? "\033[32m" : "");
        for (int i = 0; i < width; i++) append(&out, "%c", i < done ? '=' : ' ');
        append(&out, "%s] ", bar->colour ? "\033[0m" : "");
    }
    append(&out, "%.*s", columns - 1, figures.text);
    show(bar, out.text, "");
}

static tn_status on_batch_end(tn_instance *self, const tn_figures *step) {
    progress *bar = self->state;
    const double tokens = tn_figure(step, "tokens"), seconds = tn_figure(step, "step_seconds");
    const double share = fmax(1 / (double)++bar->steps, 0.05); // the plain mean at first
    bar->unit = isnan(tokens) ? "samples" : "tokens";
    if (self->run->pipeline.size == 1 && !isnan(tn_figure(step, "loss")))
        bar->loss += share * (tn_figure(step, "loss") - bar->loss);
    bar->seconds += share * (seconds - bar->seconds);
    bar->items += share * ((isnan(tokens) ? tn_figure(step, "samples") : tokens) * self->run->data.size - bar->items);
    bar->since_drawn += seconds;
    if (bar->drawn && (bar->since_drawn > 0.1 || bar->steps == 1)) {
        draw(self, tn_figure(step, "learning_rate"));
        bar->since_drawn = 0;
    }
    return TN_OK;
}

static tn_status on_log(tn_instance *self, const tn_figures *figures) {
    static const char *const shown[] = {"loss",       "accuracy",           "f1",    "entity_f1",
                                        "perplexity", "rewards/accuracies", "reward"};
    progress *bar = self->state;
    line out = {0};
    if (self->run->world.rank != 0) return TN_OK;
    // A pipeline's first stage learns the loss only here.
    if (self->run->pipeline.size > 1 && strcmp(figures->split, "train") == 0) bar->loss = tn_figure(figures, "loss");
    if (strcmp(figures->split, "eval") == 0) {
        append(&out, "eval    step %" PRId64, self->run->step);
        if (figures->dataset) append(&out, "  %s", figures->dataset);
        for (size_t i = 0; i < sizeof shown / sizeof *shown; i++)
            if (!isnan(tn_figure(figures, shown[i]))) append(&out, "  %s %.4f", shown[i], tn_figure(figures, shown[i]));
    } else if (!bar->drawn || self->run->step == self->run->total_steps) {
        append(&out, "train   %s",
               describe(self, "loss", tn_figure(figures, "loss"), tn_figure(figures, "learning_rate")).text);
    }
    if (out.length) show(bar, out.text, "\n");
    return TN_OK;
}

static const tn_callback_table callback = {.table = TN_CALLBACK_TABLE, .on_batch_end = on_batch_end, .on_log = on_log};
static const tn_table *const tables[] = {&callback.table};

TN_EXPORT const tn_plugin tn_plugin_descriptor = {
    .abi = TN_ABI,
    .name = "progress",
    .version = "1.0",
    .summary = "shows loss, rate, throughput and time left",
    .flags = TN_ON_BY_DEFAULT,
    .state_size = sizeof(progress),
    .tables = TN_ARRAY(tables),
    .create = create,
};
