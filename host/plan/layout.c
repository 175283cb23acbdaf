#include "host/plan/layout.h"

#include "host/base/console.h"
#include "host/weights/placement.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

void tn_print_layout(const tn_worker *worker) {
    const tn_stages *stages = &worker->stages;
    const int32_t per_stage = worker->run.data.size * worker->run.tensor.size;
    double total = 0;
    printf("\n# Ranks\n%s\n", tn_describe_layout(worker).text);
    for (int64_t chunk = 0; chunk < tn_stages_all_chunks(stages); chunk++) total += stages->costs[chunk];
    for (int64_t chunk = 0; chunk < tn_stages_all_chunks(stages) && stages->stages > 1; chunk++) {
        const int64_t stage = chunk % stages->stages, first = stages->starts[chunk],
                      last = stages->starts[chunk + 1] - 1;
        tn_print(stdout, "stage %-3" PRId64 " ranks %5" PRId64 " to %-5" PRId64 " %5.1f%% of the work: %s%s%s", stage,
                 stage * per_stage, (stage + 1) * per_stage - 1, 100 * stages->costs[chunk] / fmax(total, 1),
                 worker->model.layers[first], last > first ? " to " : "",
                 last > first ? worker->model.layers[last] : "");
    }
}

enum { COLUMNS = 110 };

// Each unit of time is a cell, so a whole backward pass takes two.
static void print_stage(const tn_timeline *timeline, int64_t stage, int cell) {
    static const char letters[] = {[TN_FORWARD] = 'F', [TN_BACKWARD] = 'B', [TN_WEIGHT_GRADIENTS] = 'W'};
    const int64_t shown = timeline->stages > 1 ? COLUMNS / cell : COLUMNS / 2;
    int64_t clock = 0;
    printf("stage %-*" PRId64, timeline->stages > 10 ? 3 : 2, stage);
    for (const tn_event *event = timeline->events; event < timeline->events + timeline->count && event->end <= shown;
         event++) {
        if (event->transfer || event->chunk % timeline->stages != stage) continue;
        for (; clock < event->start; clock++) printf(" %-*s", cell - 1, ".");
        int width = printf(" %c%" PRId64, letters[event->action], event->micro_batch);
        if (timeline->chunks > 1) width += printf("%c", (int)('a' + event->chunk / timeline->stages % 26));
        if (timeline->stages > 1) printf("%*s", (int)tn_max(cell * (event->end - event->start) - width, 0), "");
        clock = event->end;
    }
    puts(timeline->length > shown ? " ..." : "");
}

void tn_print_timeline(const tn_step *step) {
    const tn_timeline *timeline = &step->executor.timeline;
    printf("\n# A step: %" PRId64 " micro-batch%s of up to %" PRId64 " samples, forward (F) and backward (B)\n",
           step->micro_batches.count, step->micro_batches.count == 1 ? "" : "es",
           step->micro_batches.count ? tn_batch_samples(tn_micro_batch_rows(&step->micro_batches, 0)) : 0);
    for (int64_t stage = 0; stage < timeline->stages; stage++)
        print_stage(timeline, stage, 3 + (timeline->micro_batches > 10) + (timeline->chunks > 1));
    if (timeline->stages > 1)
        printf("idle     %.2f%%, if all parts take equally long, backward twice as long as forward, and transfers no "
               "time\n",
               100 * tn_timeline_idle_share(timeline));
}

static int64_t resident_bytes(void) {
    char line[128] = "", *second = line;
    FILE *file = fopen("/proc/self/statm", "re");
    if (file && fgets(line, sizeof line, file)) strtoll(line, &second, 10);
    if (file) fclose(file);
    return strtoll(second, NULL, 10) * sysconf(_SC_PAGESIZE);
}

// Stages go side by side, a few at a time. The last row is the total, and any other is left out if it is zero.
enum { MOST_ROWS = 8, SIDE_BY_SIDE = 8 };
typedef void row_counter(const tn_worker *worker, int64_t stage, double bytes[MOST_ROWS]);

// Of the first `rows`.
static double total_of(const double bytes[MOST_ROWS], int rows) {
    double total = 0;
    for (int row = 0; row < rows; row++) total += bytes[row];
    return total;
}

// The largest such total that a stage has.
static double most_of(const tn_worker *worker, row_counter *count, int rows) {
    double most = 0;
    for (int64_t stage = 0; stage < worker->stages.stages; stage++) {
        double bytes[MOST_ROWS] = {0};
        count(worker, stage, bytes);
        most = fmax(most, total_of(bytes, rows));
    }
    return most;
}

static void print_table(const tn_worker *worker, row_counter *count, const char *const *names, int rows) {
    const int64_t stages = worker->stages.stages;
    for (int64_t first = 0; first < stages; first += SIDE_BY_SIDE) {
        const int64_t width = tn_min(stages - first, SIDE_BY_SIDE);
        double bytes[SIDE_BY_SIDE][MOST_ROWS] = {{0}};
        for (int64_t i = 0; i < width; i++) {
            count(worker, first + i, bytes[i]);
            bytes[i][rows - 1] = total_of(bytes[i], rows - 1);
            if (stages > 1)
                printf("%-*s %10" PRId64 "%s", i ? 0 : 22, i ? "" : "stage", first + i, i + 1 < width ? "" : "\n");
        }
        for (int row = 0; row < rows; row++) {
            bool any = row == rows - 1;
            for (int64_t i = 0; i < width; i++) any |= bytes[i][row] > 0;
            for (int64_t i = 0; i < width && any; i++)
                printf("%-*s %10.1f%s", i ? 0 : 22, i ? "" : names[row], bytes[i][row] / 0x1p20,
                       i + 1 < width ? "" : " MiB\n");
        }
    }
}

enum { WEIGHTS, COPIES, GRADIENTS, OPTIMIZER, HOOKS, ACTIVATIONS, PROGRAM, PEAK };

static void count_memory(const tn_worker *worker, int64_t stage, double bytes[MOST_ROWS]) {
    const tn_engine *engine = &worker->engine;
    TN_EACH(weight, &worker->model.weights) {
        if (!tn_stage_holds(&worker->stages, stage, weight)) continue;
        const tn_footprint own = tn_weight_footprint(&worker->model.weights, weight);
        const int64_t rows[ACTIVATIONS] = {own.master, own.copy, weight->gradient ? tn_bytes(weight->gradient) : 0,
                                           own.optimizer, own.hooks};
        for (int row = 0; row < ACTIVATIONS; row++) bytes[row] += (double)rows[row];
    }
    bytes[ACTIVATIONS] = (double)(worker->step.executor.usage ? worker->step.executor.usage[stage].peak_bytes
                                                              : tn_device_peak_bytes(engine->device));
    for (int i = 0; i < ACTIVATIONS && !worker->step.executor.usage; i++) bytes[ACTIVATIONS] -= bytes[i];
    bytes[PROGRAM] = engine->device->remote ? 0 : (double)(resident_bytes() + engine->device->workspace_bytes);
}

void tn_print_memory(const tn_worker *worker) {
    static const char *const names[] = {"weights",      "16-bit copies", "gradients",        "optimizer state",
                                        "hooks' state", "activations",   "program and data", "peak"};
    const tn_device *device = worker->engine.device;
    printf("\n# Memory %son %s with %.0f MiB, for a batch of the longest sample\n",
           worker->step.executor.usage ? "of each rank, " : "", device->description,
           (double)device->memory_bytes / 0x1p20);
    print_table(worker, count_memory, names, PEAK + 1);
    if (most_of(worker, count_memory, PEAK) > (double)device->memory_bytes)
        tn_say(
            "warning: that does not fit; lower micro_batch_size, set gradient_checkpointing: true, freeze layers, or "
            "shard the model over more ranks");
}

enum { BY_DATA, BY_ZERO, BY_TENSOR, BY_PIPELINE, BY_TIES, IN_ALL };

static void count_traffic(const tn_worker *worker, int64_t stage, double bytes[MOST_ROWS]) {
    const tn_coordinate *in = worker->world.layout.in;
    const double lap = 1 - 1.0 / in[tn_gradients_group(&worker->model.weights)].size,
                 zero_lap = 1 - 1.0 / in[TN_ZERO_GROUP].size;
    bytes[BY_ZERO] = worker->step.executor.usage[stage].sent[TN_ZERO_GROUP];
    TN_EACH(weight, &worker->model.weights) {
        if (!weight->gradient || !tn_stage_holds(&worker->stages, stage, weight)) continue;
        const double size = (double)tn_bytes(weight->gradient);
        double holders = 0;
        for (int64_t other = 0; other < worker->stages.stages; other++)
            holders += tn_stage_holds(&worker->stages, other, weight);
        bytes[BY_DATA] += 2 * lap * size;
        bytes[BY_ZERO] += weight->zero_stage < 3 ? zero_lap * (double)tn_bytes(weight->master) : 0;
        bytes[BY_TIES] += 2 * (1 - 1 / holders) * size;
    }
    bytes[BY_TENSOR] = worker->step.executor.usage[stage].sent[TN_TENSOR_GROUP];
    bytes[BY_PIPELINE] = worker->step.executor.usage[stage].sent[TN_PIPELINE_GROUP];
}

void tn_print_traffic(const tn_worker *worker) {
    static const char *const names[] = {"gradients",      "ZeRO group",   "tensor group",
                                        "between stages", "tied weights", "in all"};
    puts("\n# Sent by each rank in a step, if collectives go round rings");
    print_table(worker, count_traffic, names, IN_ALL + 1);
}

double tn_most_tensor_bytes(const tn_worker *worker) { return most_of(worker, count_memory, PROGRAM); }
double tn_most_sent_bytes(const tn_worker *worker) { return most_of(worker, count_traffic, IN_ALL); }
