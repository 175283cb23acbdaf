// Creating plugins' instances, and calling their slots.
#pragma once

#include "host/trainer/state.h"

// Opens the plugin, which must have one of `tables` ("step|callback"). `role` is NULL for a hook.
tn_guest *tn_guest_open(tn_trainer *trainer, const tn_choice *choice, const char *tables, const char *role);
// Reads its options from `options`, and runs `create`.
tn_status tn_guest_create(tn_guest *guest, const tn_node *options);
// Both, refusing an option that the plugin does not have.
tn_guest *tn_guest_start(tn_trainer *trainer, const tn_choice *choice, const char *tables, const char *role);
// The same for hooks that are part of the program.
tn_status tn_guest_attach(tn_trainer *trainer, const tn_attachment *attachment, const char *tables);
void tn_guests_free(tn_trainer *trainer);

// One call of a slot. Calls nest: a schedule's slot runs hooks, perhaps its own.
typedef struct tn_visit {
    tn_guest *guest;
    const tn_caller *outer_caller;
    const char *outer_slot;
    tn_scope outer_scope;
    double start;
    tn_tensor **kept;
    const tn_tensor *given; // what was there
} tn_visit;

// `kept` is where the slot leaves a tensor, or NULL.
tn_visit tn_guest_enter(tn_guest *guest, const char *slot, tn_tensor **kept);
// Frees what the slot made, but for that tensor, which passes to the caller's scope.
tn_status tn_guest_leave(const tn_visit *visit, tn_status status);

// Whether the slot that it has entered is to be called.
static inline bool tn_guest_runs(const tn_guest *guest) {
    return !guest->muted && guest->caller.engine->error->status == TN_OK;
}
// Whether that slot is one that all ranks run together.
bool tn_guest_is_with_all(const tn_guest *guest);
// In such a slot, these make the parameters whole if it needs that, and put them back. Entering and leaving call them.
tn_status tn_guest_focus(tn_guest *guest, bool again);
tn_status tn_guest_unfocus(tn_guest *guest);

// Whether it is a hook that keeps the head from running in chunks.
static inline bool tn_guest_wants_logits(const tn_guest *guest) {
    return guest->hook && guest->caller.needs & (TN_READS_LOGITS | TN_WRITES_LOGITS);
}

#define TN_SELF(guest) (&(guest)->caller.instance)

// Gives the call's status.
#define TN_CALL(guest, kept, table, slot, ...)                                                               \
    __extension__({                                                                                          \
        const tn_visit called = tn_guest_enter(guest, #slot, kept);                                          \
        const tn_status outcome_of_slot =                                                                    \
            tn_guest_runs(guest) ? (guest)->module.tables.table.slot(TN_SELF(guest), ##__VA_ARGS__) : TN_OK; \
        tn_guest_leave(&called, outcome_of_slot);                                                            \
    })

static inline bool tn_fires_in_reverse(const char *slot) {
    return strncmp(slot, "after_", strlen("after_")) == 0 || strcmp(slot + strlen(slot) - strlen("_end"), "_end") == 0;
}

// Calls a hook on every instance that has it, until one fails. Gives the status.
#define TN_FIRE(trainer, kept, table, slot, ...)                                                         \
    __extension__({                                                                                      \
        const bool reverse = tn_fires_in_reverse(#slot);                                                 \
        tn_status fired = TN_OK;                                                                         \
        for (tn_guest *hook = reverse ? (trainer)->last_guest : (trainer)->first_guest; hook && !fired;  \
             hook = reverse ? hook->previous : hook->next)                                               \
            if (hook->module.tables.table.slot) fired = TN_CALL(hook, kept, table, slot, ##__VA_ARGS__); \
        fired;                                                                                           \
    })

// Whether any instance fills the slot and, unless `needed` is 0, has one of those needs.
#define TN_HOOKED(trainer, table, slot, needed)                                                           \
    __extension__({                                                                                       \
        const tn_guest *hook = (trainer)->first_guest;                                                    \
        while (hook && !(hook->module.tables.table.slot && (!(needed) || hook->caller.needs & (needed)))) \
            hook = hook->next;                                                                            \
        hook != NULL;                                                                                     \
    })
