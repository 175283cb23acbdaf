#include "host/data/shuffle.h"

#include <stdlib.h>

#include "kernels/random.h"
#include "tests/unit/unit.h"

// Sizes lie around each power of two, where the network's width changes.
TEST_EACH(any_key_orders_any_number_of_samples_without_loss_or_repeat, 14) {
    tn_random random = {(uint64_t)_i, 0};
    for (int64_t count = tn_max((1 << _i) - 2, 1); count <= (1 << _i) + 2; count++) {
        const uint64_t key = tn_random_bits(&random);
        bool *seen = calloc((size_t)count, sizeof *seen);
        int64_t distinct = 0, unmoved = 0, shared = 0;
        for (int64_t position = 0; position < count; position++) {
            const int64_t sample = tn_shuffled(key, count, position);
            if (sample >= 0 && sample < count && !seen[sample]) distinct += seen[sample] = true;
            unmoved += sample == position;
            shared += sample == tn_shuffled(key + 1, count, position);
        }
        free(seen);
        ck_assert_int_eq(distinct, count);
        ck_assert_int_lt(tn_max(unmoved, shared), 10); // a random order has one of each, on average
    }
}

TEST(a_huge_dataset_is_drawn_from_evenly) {
    enum { DRAWS = 4000, PARTS = 4 };
    tn_random random = {0};
    for (int bits = 20; bits < 63; bits += 7) {
        const int64_t count = (int64_t)(tn_random_bits(&random) >> (64 - bits)) | INT64_C(1) << (bits - 1);
        int64_t drawn[PARTS + 1] = {0};
        for (int64_t position = 0; position < DRAWS; position++) {
            const uint64_t sample = (uint64_t)tn_shuffled((uint64_t)bits, count, position);
            drawn[sample < (uint64_t)count ? sample / (uint64_t)(count / PARTS + 1) : PARTS]++;
        }
        ck_assert_int_eq(drawn[PARTS], 0);
        for (int part = 0; part < PARTS; part++)
            ck_assert_int_lt(llabs(drawn[part] - DRAWS / PARTS), 140); // five standard deviations
    }
}
