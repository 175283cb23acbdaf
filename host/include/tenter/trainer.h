// libtenter: what the `host` program does, for a program of your own.
//
// A trainer is given its settings, and then may train once and evaluate any number of times. Each call returns TN_OK,
// TN_BAD_INPUT or TN_FAILED. After a failure, tn_trainer_error says why, and every later call fails too, so a series of
// calls needs one check. The library installs no signal handler, and exits only when a job of
// several ranks has stalled.
#ifndef TENTER_TRAINER_H
#define TENTER_TRAINER_H

#include <tenter/plugin.h>

typedef struct tn_trainer tn_trainer;

// NULL if memory runs out.
TN_EXPORT tn_trainer *tn_trainer_new(void);
TN_EXPORT void tn_trainer_free(tn_trainer *trainer);
TN_EXPORT const char *tn_trainer_error(const tn_trainer *trainer);

// Replaces the settings with a run file's.
TN_EXPORT tn_status tn_trainer_read(tn_trainer *trainer, const char *run_file);
// As --set, --hook, --no-hook and --plugin-dir.
TN_EXPORT tn_status tn_trainer_set(tn_trainer *trainer, const char *assignment);
TN_EXPORT tn_status tn_trainer_add_hook(tn_trainer *trainer, const char *hook);
TN_EXPORT tn_status tn_trainer_remove_hook(tn_trainer *trainer, const char *name);
TN_EXPORT tn_status tn_trainer_add_plugin_dir(tn_trainer *trainer, const char *folder);
// Adds hooks that are part of the program, after all others. They are described as a plugin's are, but with no options:
// `state` is what they get as self->state. Both must outlast the trainer. run.yaml does not list them.
TN_EXPORT tn_status tn_trainer_attach(tn_trainer *trainer, const tn_plugin *plugin, void *state);
// Since 0.2: the same, on some ranks only. `ranks` is as a hook has it in a run file, such as "[0, 2]"; NULL is all.
TN_EXPORT tn_status tn_trainer_attach_on_ranks(tn_trainer *trainer, const tn_plugin *plugin, void *state,
                                               const char *ranks);

enum {
    TN_OVERWRITE = 1 << 0, // replace a run that is already in output_dir
    TN_RESUME = 1 << 1,    // go on from its newest whole checkpoint, if it has one
    TN_NO_OUTPUT = 1 << 2, // leave output_dir alone: no log, checkpoint or model
    TN_QUIET = 1 << 3      // print no banner and no summary
};
enum { TN_INTERRUPTED = 128 };
// Returns TN_INTERRUPTED + `number` if tn_trainer_interrupt ended it.
TN_EXPORT tn_status tn_trainer_train(tn_trainer *trainer, uint32_t flags);
// Has training finish its step, save a checkpoint and return. `number` is from 1 to 127, such as a signal's. It may be
// called from a signal handler or another thread. Returns 0, and does nothing, while training has not yet begun.
TN_EXPORT int tn_trainer_interrupt(tn_trainer *trainer, int number);
// Evaluates the settings' model or, after training, the one that came of it. Writes no file. *line is as in
// metrics.jsonl, and lasts until the next call. With several evaluation sets, it has a line for each.
TN_EXPORT tn_status tn_trainer_evaluate(tn_trainer *trainer, const char **line);

// Since 0.2. Each gives an absolute path, which lasts as long as the trainer.
// output_dir, by the settings so far. NULL after a failure.
TN_EXPORT const char *tn_trainer_output_dir(tn_trainer *trainer);
// The folder in it that holds the trained model or adapter. NULL unless training has returned TN_OK and written one.
TN_EXPORT const char *tn_trainer_export_dir(const tn_trainer *trainer);

// The whole command line, signal handlers included. Returns the exit status.
TN_EXPORT int tn_main(int argc, char **argv);

#endif
