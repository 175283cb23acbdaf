// The Tenter plugin ABI. This header is all that a process, split, step or callback plugin needs.
//
// A plugin is a shared object that exports one symbol, `tn_plugin_descriptor`, and links against nothing of Tenter's.
//
// Growth    Every table starts with its size and grows only by optional slots at its end. A breaking change is a
//           table with a new id. Structs have no implicit padding, enums or bools. Any other struct that starts with
//           `size` grows likewise: when you fill one, set that to its sizeof, and leave what you do not use zero.
// Failure   A slot returns TN_OK or what `fail` returned. A service that fails records why, returns NULL or a status,
//           and fails the slot whatever the slot returns. Services accept such a NULL, so a chain needs one check.
// Lifetime  Pointers that a slot is given or gets from a service last until it returns, unless said otherwise.
// Helpers   Inline functions are compiled into the plugin. Those in blocks/ may change from release to release.
// Threads   Slots of one instance never overlap. Call services only from the thread that runs the slot.
#ifndef TENTER_PLUGIN_H
#define TENTER_PLUGIN_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
#define TN_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define TN_EXPORT __attribute__((visibility("default")))
#endif
#define TN_PRINTF(format_at, arguments_at) __attribute__((format(printf, format_at, arguments_at)))

#define TN_ABI_MAGIC UINT64_C(0x0a7265746e65547f)
#define TN_ABI_MAJOR 1
#define TN_ABI_MINOR 1

// Also the program's exit status.
typedef int32_t tn_status;
enum { TN_OK = 0, TN_FAILED = 1, TN_BAD_INPUT = 2 };

// ---- Tensors and batches ----

typedef uint32_t tn_dtype;
enum { TN_F32 = 1, TN_BF16, TN_F16, TN_F64, TN_I64, TN_I32, TN_I16, TN_I8, TN_U32, TN_U16, TN_U8 };
enum { TN_MAX_RANK = 8 };

// A counted handle to a row-major array, in host or device memory. The members are read-only.
typedef struct tn_tensor {
    tn_dtype dtype;
    int32_t rank;
    int64_t count; // of elements
    int64_t shape[TN_MAX_RANK];
} tn_tensor;

// Named tensors ("fields") in host memory, each with one row per sample. The shipped plugins agree on these:
//   input_ids [B,T]   attention_mask [B,T]   position_ids [B,T]   pixel_values [B,C,H,W]
//   labels [B] or [B,T], already shifted: labels[b][t] is the target of input_ids[b][t]
//   label_weights, shaped as labels. With it, labels may have one more axis: several weighted labels are a soft target
typedef struct tn_batch tn_batch;
enum { TN_IGNORED_LABEL = -100 };

// ---- What an instance sees of the run ----

typedef struct tn_coordinate {
    int32_t rank, size;
} tn_coordinate;

// Kept current by the host; lasts as long as the instance. The counts are known from on_train_check on.
typedef struct tn_run {
    uint64_t size;
    int64_t step;        // the step under way or last finished, from 1; 0 before the first
    int64_t total_steps; // 0 in an evaluation that is no part of training
    int64_t epoch;       // from 0
    int64_t steps_per_epoch;
    int64_t batch_size; // over all ranks
    int64_t train_samples, eval_samples;
    int64_t layers;                     // of the model, its embedding and head included
    int64_t micro_batch, micro_batches; // the one under way, from 0, and how many this batch has
    int32_t training;                   // 0 during evaluation
    int32_t recomputing;                // 1 while gradient checkpointing runs a layer again
    tn_coordinate world, data, tensor, pipeline;
    tn_coordinate part; // of the model, in a pass: a pipeline cuts it into stages times chunks. The last has the logits
} tn_run;

// One use of a plugin in a run, and the first argument of every slot and service.
typedef struct tn_instance {
    const struct tn_host *host;
    const tn_run *run;
    const char *id; // the plugin's name, unless the run file gives an `id`
    void *state;    // state_size zeroed bytes, with the options filled in
} tn_instance;

// A stream of random numbers: a plain value, from tn_host.random.
typedef struct tn_random {
    uint64_t key, position;
} tn_random;
enum { TN_WHOLE_BATCH = -1 };

// How the (sum, weight) pairs of a metric become the figure that is logged.
enum {
    TN_MEAN = 1, // sum / weight
    TN_EXP_MEAN, // exp(sum / weight)
    TN_TOTAL,    // sum
    TN_PER_STEP, // sum / number of batches
    // Since ABI 1.1, for parts that are named as f1/cat and f1/dog: the one figure f1 is the mean of their means.
    TN_MACRO_MEAN
};
enum { TN_INFO = 1, TN_WARNING };
enum { TN_STOP = 1, TN_EVALUATE, TN_SAVE };
enum { TN_WORLD, TN_DATA_GROUP, TN_TENSOR_GROUP, TN_PIPELINE_GROUP };
enum { TN_SUM = 1, TN_MAX, TN_MIN };

typedef struct tn_host {
    uint64_t size;
    // A larger table of services by its id, such as "ops/1". It lasts as long as the instance. NULL if there is none.
    const void *(*service)(tn_instance *self, const char *id);
    // Records why the slot fails and returns `status`. The host adds the plugin, the slot and the step.
    tn_status (*fail)(tn_instance *self, tn_status status, const char *format, ...) TN_PRINTF(3, 4);
    // One line on stderr, on the run's log_ranks. Once steps have begun, a TN_WARNING prints on any rank.
    void (*log)(tn_instance *self, int32_t level, const char *format, ...) TN_PRINTF(3, 4);
    // A resolved run-file value as text, by its dotted key ("output_dir"). NULL if there is none.
    const char *(*setting)(tn_instance *self, const char *key);
    // Asks for TN_STOP, TN_EVALUATE or TN_SAVE at the end of this step. One rank's request holds for all.
    void (*request)(tn_instance *self, int32_t what);
    // Zeroed memory that lasts until the slot returns, or as long as the instance.
    void *(*scratch)(tn_instance *self, int64_t count, int64_t size);
    void *(*allocate)(tn_instance *self, int64_t count, int64_t size);

    // A zeroed tensor in host memory.
    tn_tensor *(*new_tensor)(tn_instance *self, tn_dtype dtype, int32_t rank, const int64_t *shape);
    // A tensor's values as `dtype`, which a later `edit` leaves as they are. Waits for the device if they are there.
    // In a dry run (see TN_MAY_REHEARSE) the device's floats are all 1, and its integers 0.
    const void *(*read)(tn_instance *self, tn_tensor *tensor, tn_dtype dtype);
    // The same, to change in place. A host tensor becomes `dtype` and changes at once. A device tensor keeps its type
    // and changes when the slot returns; gradients pass through the change as if it added a constant.
    void *(*edit)(tn_instance *self, tn_tensor *tensor, tn_dtype dtype);
    // Keeps a tensor beyond the slot, until `release`. In a later micro-batch it is a constant. A run is refused if its
    // loss needs one that was kept on an earlier stage of a pipeline, or by a layer that is recomputed.
    tn_tensor *(*retain)(tn_instance *self, tn_tensor *tensor);
    void (*release)(tn_instance *self, tn_tensor *tensor);

    // The micro-batch whose pass is under way, as before_forward was given it. NULL outside a pass.
    tn_batch *(*micro_batch)(tn_instance *self);
    int64_t (*samples)(tn_instance *self, const tn_batch *batch);
    // `field` gives NULL for a field that is absent; `require` fails too, naming the fields that are there.
    tn_tensor *(*field)(tn_instance *self, const tn_batch *batch, const char *name);
    tn_tensor *(*require)(tn_instance *self, const tn_batch *batch, const char *name);
    // The name of field `index`, or NULL past the last. It lasts until that field is removed.
    const char *(*field_name)(tn_instance *self, const tn_batch *batch, int64_t index);
    // Adds or replaces a field, or removes it when `tensor` is NULL.
    tn_status (*set_field)(tn_instance *self, tn_batch *batch, const char *name, tn_tensor *tensor);
    // For each row, the positions up to its last that is attended to or has a label; at least 1.
    const int64_t *(*lengths)(tn_instance *self, const tn_batch *batch);
    // Cuts every field that is laid out like input_ids to its first `length` positions.
    tn_status (*truncate)(tn_instance *self, tn_batch *batch, int64_t length);

    // A stream keyed by the seed, the step, this instance and the sample in `row` (or TN_WHOLE_BATCH). A sample's
    // stream is the same however the batch is split, and starts again each time it is asked for within a step.
    tn_random (*random)(tn_instance *self, const tn_batch *batch, int64_t row);
    double (*uniform)(tn_random *random); // in (0, 1)
    double (*normal)(tn_random *random);
    double (*beta)(tn_random *random, double a, double b);

    // Adds to a figure of the next line of metrics.jsonl, once for each data replica. Every call for one name gives the
    // same reduction.
    tn_status (*add_metric)(tn_instance *self, const char *name, int32_t reduction, double sum, double weight);
    // Logs the device time between the two as seconds per step, under `name`. Neither waits for the device.
    tn_status (*start_timer)(tn_instance *self, const char *name);
    tn_status (*stop_timer)(tn_instance *self, const char *name);
    // Combines values over a group, in place. All of its ranks must call it, so not in a batch's load or passes.
    tn_status (*reduce)(tn_instance *self, int32_t group, int32_t how, double *values, int64_t count);

    // Since ABI 1.1: as `read`, for values that another library holds on to. They last until *holder is given to
    // `release`, and outlast the run if it never is. They are copied only to convert them, or if they are on a GPU,
    // mapped from a file or written in place, as a parameter's are.
    const void *(*retain_values)(tn_instance *self, tn_tensor *tensor, tn_dtype dtype, tn_tensor **holder);
} tn_host;

// ---- Tables that a plugin exports. A NULL slot is skipped and costs nothing. ----
//
// Instances run in the run file's order; after_* and *_end slots run in reverse, so that pairs nest.

typedef struct tn_table {
    uint64_t size;
    const char *id;
} tn_table;

// clang-format off
#define TN_PROCESS_TABLE {sizeof(tn_process_table), "process/1"}
#define TN_SPLIT_TABLE {sizeof(tn_split_table), "split/1"}
#define TN_STEP_TABLE {sizeof(tn_step_table), "step/1"}
#define TN_CALLBACK_TABLE {sizeof(tn_callback_table), "callback/1"}
// clang-format on

// Changes data: values, shapes, the set of fields. Runs alike on every rank of a data replica.
typedef struct tn_process_table {
    tn_table table;
    uint64_t in_evaluation; // 1 to run on evaluation batches too
    // This rank's batch, before it is split. All fields must end with the same number of rows.
    tn_status (*process)(tn_instance *self, tn_batch *batch);
    // Each micro-batch, after the split.
    tn_status (*process_micro_batch)(tn_instance *self, tn_batch *micro_batch);
} tn_process_table;

typedef struct tn_split_request {
    uint64_t size;
    int64_t micro_batch_size; // the most samples that one micro-batch may hold
    int64_t micro_batches;    // how many the run file asks for, or 0
    // Appends a micro-batch that copies the given rows of the batch, and returns it for further changes.
    tn_batch *(*emit)(tn_instance *self, const int64_t *rows, int64_t count);
} tn_split_request;

// Cuts this rank's batch into micro-batches, leaving no row out. Runs alike on every rank of a data replica. Since
// ABI 1.1, if the batch has a field `group` [B], neighbouring rows with the same value in it must stay together.
typedef struct tn_split_table {
    tn_table table;
    tn_status (*split)(tn_instance *self, tn_batch *batch, const tn_split_request *request);
} tn_split_table;

// One micro-batch's loss. The batch's loss is the total of the sums over the total of the weights.
typedef struct tn_loss {
    uint64_t size;
    tn_tensor *sum;     // one element; a hook adds a differentiable term by replacing it
    double weight;      // how many labels count
    tn_tensor *outputs; // what the criterion was given
    tn_batch *labels;
} tn_loss;

// The hooks inside a step, in the order in which they fire. A hook replaces a tensor through its `tn_tensor **`.
// `inputs` and `labels` are the same micro-batch. Evaluation fires those up to after_criterion. Before a pipeline's
// last part, `outputs` is what goes on to the next.
typedef struct tn_step_table {
    tn_table table;
    // Per micro-batch, on every pipeline stage. after_layer fires again when its layer is recomputed, but what
    // it does then has no effect: what it did the first time stays in force.
    tn_status (*before_forward)(tn_instance *self, tn_batch *inputs);
    tn_status (*after_layer)(tn_instance *self, const char *name, tn_tensor **tensor);
    tn_status (*after_forward)(tn_instance *self, tn_tensor **outputs);
    // Per micro-batch, on the last stage.
    tn_status (*post_helper_func)(tn_instance *self, tn_tensor *outputs, tn_batch *labels);
    tn_status (*before_criterion)(tn_instance *self, tn_tensor **outputs, tn_batch *labels);
    tn_status (*after_criterion)(tn_instance *self, tn_loss *loss);
    // Per micro-batch, on every stage. On the last, `outputs` is the loss's sum and `outputs_grad` is NULL. On the
    // first, `inputs_grad` is NULL. Either is NULL too if nothing before it learns. Both are gradients of loss->sum.
    tn_status (*before_backward)(tn_instance *self, tn_tensor *outputs, tn_tensor *outputs_grad);
    tn_status (*after_backward)(tn_instance *self, tn_tensor *inputs_grad);
    // Per batch, on every rank, unless the update is skipped. Before it, gradients are final but not yet clipped.
    tn_status (*before_optimizer_step)(tn_instance *self);
    tn_status (*after_optimizer_step)(tn_instance *self);
} tn_step_table;

// Figures by name, as in metrics.jsonl. One that is unknown is left out.
typedef struct tn_figures {
    uint64_t size;
    const char *split; // "train" or "eval"
    int64_t count;
    const char *const *names;
    const double *values;
    // Since ABI 1.1, of an evaluation: the set's name, or NULL if it has none, and its place among the run's sets.
    const char *dataset;
    int64_t dataset_index;
} tn_figures;

// The figure called `name`, or NaN.
static inline double tn_figure(const tn_figures *figures, const char *name) {
    for (int64_t i = 0; i < figures->count; i++)
        if (strcmp(figures->names[i], name) == 0) return figures->values[i];
    return NAN;
}

// Whose a piece of saved state is. A checkpoint with a rank's own state resumes only in the same parallel layout.
enum { TN_SAME_ON_ALL_RANKS = 1, TN_OWN_TO_EACH_RANK };

// An instance's part of a checkpoint. Its tensors from tn_parameter_services are kept without its asking.
// For a plugin of ABI 1.1 or later, it may be written while the next steps run. It is then whole, at the latest, by the
// next on_checkpoint_save or on_train_end.
typedef struct tn_checkpoint {
    uint64_t size;
    const char *folder; // when saving, files may be added to it
    int64_t
        other_evaluation; // when loading: 1 if the evaluation's data has changed, so that its figures do not compare
    // When saving, stores the bytes under `name`. When loading, reads them back, leaves them alone if there are none,
    // and fails if their version or size is another. So one function can fill both slots.
    tn_status (*keep)(tn_instance *self, const char *name, int64_t version, int32_t scope, void *data, int64_t bytes);
    // When loading: what was stored, or NULL. For state whose size varies, or that an older version wrote.
    const void *(*find)(tn_instance *self, const char *name, int64_t *version, int64_t *bytes);
} tn_checkpoint;

// The hooks around steps, on every rank. A step ends with on_batch_end, on_log, on_train_epoch_end, validation (with
// its own on_log), any stop that was asked for, and a checkpoint. on_batch_end sees this rank's figures, the others all
// ranks'. A resumed run starts with on_checkpoint_load and on_train_start, at the step that was saved. A run that a
// signal interrupts ends with on_checkpoint_save.
typedef struct tn_callback_table {
    tn_table table;
    tn_status (*on_train_start)(tn_instance *self);
    tn_status (*on_train_end)(tn_instance *self);
    tn_status (*on_train_epoch_start)(tn_instance *self);
    tn_status (*on_train_epoch_end)(tn_instance *self, const tn_figures *epoch); // also for a last, partial epoch
    tn_status (*on_batch_start)(tn_instance *self);                              // training batches only
    tn_status (*on_batch_end)(tn_instance *self, const tn_figures *step);
    tn_status (*on_validation_start)(tn_instance *self); // these two for each evaluation set in turn
    tn_status (*on_validation_end)(tn_instance *self, const tn_figures *figures);
    tn_status (*on_log)(tn_instance *self, const tn_figures *line); // for each line of metrics.jsonl
    // After on_train_end and before the weights are written: may change them, and may add files to `folder`.
    tn_status (*on_export)(tn_instance *self, const char *folder);
    tn_status (*on_checkpoint_save)(tn_instance *self, const tn_checkpoint *checkpoint);
    tn_status (*on_checkpoint_load)(tn_instance *self, const tn_checkpoint *checkpoint);
    // First of all, when the model and the data are ready and output_dir is still untouched: the place to refuse a run.
    // It must change nothing, since `host plan` fires it too.
    tn_status (*on_train_check)(tn_instance *self);
} tn_callback_table;

// ---- Options: static data that the host checks, prints, and stores into the instance's state ----

typedef struct tn_list {
    int64_t count;
    const char *const *texts; // of TN_TEXTS and TN_PATHS, and the values of TN_PAIRS
    const char *const *keys;  // of TN_PAIRS
    const double *numbers;    // of TN_NUMBERS and TN_INTEGERS
} tn_list;

enum {
    TN_OPTION_FLAG = 1, // int64_t, 0 or 1
    TN_OPTION_INTEGER,  // int64_t
    TN_OPTION_NUMBER,   // double
    TN_OPTION_TEXT,     // const char *
    TN_OPTION_PATH,     // const char *, absolute; it exists
    TN_OPTION_NUMBERS,  // tn_list, from one value or a list
    TN_OPTION_TEXTS,    // tn_list, likewise
    TN_OPTION_PATHS,    // tn_list, likewise, with globs expanded
    TN_OPTION_PAIRS,    // tn_list, from a mapping
    TN_OPTION_INTEGERS  // since ABI 1.1: as TN_OPTION_NUMBERS, of whole numbers
};

typedef struct tn_option {
    const char *name;
    uint32_t type;
    uint32_t offset;      // in the state
    const char *fallback; // the default as a run file would give it; "" leaves the member zero; NULL requires a value
    double minimum, maximum;
    // "one|two", or NULL for any text. For an integer, a word that stands for 0, which may be "null". Since ABI 1.1 a
    // number may have "null" too.
    const char *choices;
    const char *help;
} tn_option;

// An option is named after its member `m` of the state's type `S`; `d` is the fallback.
// clang-format off
#define TN_OPTION(type, S, m, d, low, high, choices, help) {#m, type, offsetof(S, m), d, low, high, choices, help}
#define TN_FLAG(S, m, d, help) TN_OPTION(TN_OPTION_FLAG, S, m, d, 0, 1, NULL, help)
#define TN_INTEGER(S, m, d, low, high, help) TN_OPTION(TN_OPTION_INTEGER, S, m, d, low, high, NULL, help)
#define TN_NUMBER(S, m, d, low, high, help) TN_OPTION(TN_OPTION_NUMBER, S, m, d, low, high, NULL, help)
#define TN_TEXT(S, m, d, choices, help) TN_OPTION(TN_OPTION_TEXT, S, m, d, 0, 0, choices, help)
#define TN_PATH(S, m, d, help) TN_OPTION(TN_OPTION_PATH, S, m, d, 0, 0, NULL, help)
#define TN_NUMBERS(S, m, d, low, high, help) TN_OPTION(TN_OPTION_NUMBERS, S, m, d, low, high, NULL, help)
#define TN_INTEGERS(S, m, d, low, high, help) TN_OPTION(TN_OPTION_INTEGERS, S, m, d, low, high, NULL, help)
#define TN_TEXTS(S, m, d, choices, help) TN_OPTION(TN_OPTION_TEXTS, S, m, d, 0, 0, choices, help)
#define TN_PATHS(S, m, d, help) TN_OPTION(TN_OPTION_PATHS, S, m, d, 0, 0, NULL, help)
#define TN_PAIRS(S, m, d, choices, help) TN_OPTION(TN_OPTION_PAIRS, S, m, d, 0, 0, choices, help)
// clang-format on

// ---- The descriptor ----

typedef struct tn_abi {
    uint64_t magic;
    uint32_t major;
    uint32_t minor; // the oldest that the plugin needs
    uint64_t size;  // of the descriptor
} tn_abi;

typedef struct tn_array {
    const void *items;
    uint32_t count, stride;
} tn_array;

// clang-format off
#define TN_ABI {TN_ABI_MAGIC, TN_ABI_MAJOR, TN_ABI_MINOR, sizeof(tn_plugin)}
#define TN_ARRAY(items) {items, sizeof(items) / sizeof((items)[0]), sizeof((items)[0])} // NOLINT(*sizeof*)
// clang-format on

// What `read` and `edit` may be used on, besides batches and layer outputs. Declaring it lets the engine have those
// values whole before a slot runs, so that no read is secretly a collective. A parameter that is spread over ranks is
// whole only outside a batch's load and passes. Ops need no declaration, but a tensor group's ranks must call them
// alike.
enum {
    TN_READS_LOGITS = 1 << 0,
    TN_WRITES_LOGITS = 1 << 1,
    TN_READS_GRADIENTS = 1 << 2,
    TN_WRITES_GRADIENTS = 1 << 3,
    TN_READS_PARAMETERS = 1 << 4,
    TN_WRITES_PARAMETERS = 1 << 5
};
enum {
    TN_ON_BY_DEFAULT = 1 << 0, // the hooks run in every run that does not turn them off
    // A dry run may call on_train_start, on_batch_start and the step hooks, on a device that computes nothing, to count
    // the memory that they take or save. Set it if they have no effect outside the run. `host plan` makes such a run,
    // and so does `micro_batch_size: auto`, with a second instance that it creates and destroys for the purpose.
    TN_MAY_REHEARSE = 1 << 1,

    // The rest are since ABI 1.1.

    // A row's result depends on the other rows that the plugin is given with it, as in mixup or batch norm. The run
    // then says what its result depends on. If the plugin works on micro-batches, `micro_batch_size: auto` splits none.
    TN_COUPLES_ROWS = 1 << 2,
    // Likewise, but it sees all rows through `all_gather`, so no layout changes its result. A batch cannot be split.
    TN_GATHERS_ROWS = 1 << 3,
    // For a criterion that compares the log-probabilities of whole sequences. Its passes have no dropout, and their
    // micro-batches are flattened; see tn_criterion_table. A sample may be several sequences, as [B,K,T].
    TN_SCORES_SEQUENCES = 1 << 4,
    // For a schedule that generates what it trains on. Records are read as prompts (see reward.h). If it has a
    // criterion table too, that is the run's criterion.
    TN_TRAINS_ON_PROMPTS = 1 << 5,
    // Its `create` adds hooks (see hooks.h), and so runs on every rank. The run file's `ranks` limits those hooks.
    TN_ADDS_HOOKS = 1 << 6,
    // Its `process` changes nothing but the batch, and depends only on that, its options, `random`, and the run's step
    // and epoch. The host may then call it during the step before, so that a GPU need not wait for it. It still sees
    // its batch's step and epoch. It may be called twice for a batch, or for one that is never used.
    TN_MAY_RUN_AHEAD = 1 << 7,
    // For a schedule that works on a data replica's own gradients, with run_micro_batches and reduce_gradients (see
    // schedule.h). A run that keeps none, as under ZeRO-2 and ZeRO-3, is refused before it starts.
    TN_USES_LOCAL_GRADIENTS = 1 << 8
};

// Define it as: TN_EXPORT const tn_plugin tn_plugin_descriptor = {.abi = TN_ABI, .name = ...};
typedef struct tn_plugin {
    tn_abi abi;
    const char *name; // letters, digits, '-', '_' and '.'
    const char *version;
    const char *summary; // one line
    uint32_t flags;
    uint32_t needs;
    uint64_t state_size;
    tn_array options; // of tn_option
    tn_array tables;  // of `const tn_table *`
    // Optional. `create` runs before the model and the data exist. `destroy` runs even if `create` failed.
    tn_status (*create)(tn_instance *self);
    void (*destroy)(tn_instance *self);
} tn_plugin;

#endif
