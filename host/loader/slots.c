#include "host/loader/slots.h"

#define ROW(table, name, ...) \
    {#table, #name, offsetof(tn_tables, table.name), __VA_ARGS__}, // NOLINT(bugprone-macro-parentheses)
const tn_slot tn_slots[TN_SLOT_COUNT] = {TN_SLOTS(ROW)};

bool tn_slot_is_filled(const tn_slot *slot, const tn_tables *tables) {
    void (*function)(void);
    memcpy(&function, (const char *)tables + slot->offset, sizeof function);
    return function != NULL;
}
