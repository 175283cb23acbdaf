// What programs have been built on. It compiles and links only against a libtenter that still has all of it.
#include <tenter/trainer.h>

_Static_assert(TN_OVERWRITE == 1 && TN_RESUME == 2 && TN_NO_OUTPUT == 4 && TN_QUIET == 8, "a flag has changed");
_Static_assert(TN_INTERRUPTED == 128, "TN_INTERRUPTED has changed");

tn_trainer *(*const make)(void) = tn_trainer_new;
void (*const drop)(tn_trainer *) = tn_trainer_free;
const char *(*const explain)(const tn_trainer *) = tn_trainer_error;
tn_status (*const configure[])(tn_trainer *, const char *) = {tn_trainer_read, tn_trainer_set, tn_trainer_add_hook,
                                                              tn_trainer_remove_hook, tn_trainer_add_plugin_dir};
tn_status (*const attach)(tn_trainer *, const tn_plugin *, void *) = tn_trainer_attach;
tn_status (*const attach_on_ranks)(tn_trainer *, const tn_plugin *, void *, const char *) = tn_trainer_attach_on_ranks;
const char *(*const output_dir)(tn_trainer *) = tn_trainer_output_dir;
const char *(*const export_dir)(const tn_trainer *) = tn_trainer_export_dir;
tn_status (*const train)(tn_trainer *, uint32_t) = tn_trainer_train;
int (*const interrupt)(tn_trainer *, int) = tn_trainer_interrupt;
tn_status (*const evaluate)(tn_trainer *, const char **) = tn_trainer_evaluate;
int (*const run)(int, char **) = tn_main;
