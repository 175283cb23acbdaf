#include "kernels/random.h"

#include "host/data/shuffle.h"
#include "tests/unit/unit.h"

enum { DRAWS = 100000 };

static const int64_t sizes[] = {1, 2, 3, 15, 16, 17, 255, 257, 4097};

TEST_EACH(a_shuffle_visits_every_sample_once, TN_COUNT(sizes)) {
    bool seen[4097] = {0};
    for (int64_t i = 0; i < sizes[_i]; i++) {
        const int64_t sample = tn_shuffled(7, sizes[_i], i);
        ck_assert(sample >= 0 && sample < sizes[_i] && !seen[sample]);
        seen[sample] = true;
    }
}

TEST(every_order_of_three_samples_is_equally_likely) {
    int64_t counts[9] = {0};
    for (uint64_t key = 0; key < DRAWS; key++)
        counts[3 * tn_shuffled(tn_key(key, 0), 3, 0) + tn_shuffled(tn_key(key, 0), 3, 1)]++;
    for (int i = 0; i < 9; i++) ck_assert_double_eq_tol((double)counts[i] / DRAWS, i % 4 ? 1.0 / 6 : 0, 0.005);
}

static const double shapes[][2] = {{0.2, 0.2}, {1, 1}, {2, 5}, {0.001, 0.001}};

TEST_EACH(beta_draws_have_the_distributions_mean_and_variance, TN_COUNT(shapes)) {
    const double a = shapes[_i][0], b = shapes[_i][1], mean = a / (a + b);
    tn_random random = {3, 0};
    double sum = 0, squares = 0;
    for (int i = 0; i < DRAWS; i++) {
        const double x = tn_random_beta(&random, a, b);
        sum += x;
        squares += (x - mean) * (x - mean);
    }
    ck_assert_double_eq_tol(sum / DRAWS, mean, 0.005);
    ck_assert_double_eq_tol(squares / DRAWS, mean * (1 - mean) / (a + b + 1), 0.002);
}

TEST(dropout_drops_its_share_and_neighbours_independently) {
    const uint64_t keys[] = {5};
    const tn_dropout dropout = {0.3F, 9, keys, 0};
    double dropped = 0, with_next_column = 0, with_next_row = 0;
    for (int i = 0; i < DRAWS; i++) {
        const uint32_t row = tn_dropout_row(&dropout, 0, 0, i / 100),
                       next = tn_dropout_row(&dropout, 0, 0, i / 100 + 1);
        if (tn_dropout_factor(&dropout, row, i % 100) != 0) continue;
        dropped++;
        with_next_column += tn_dropout_factor(&dropout, row, i % 100 + 1) == 0;
        with_next_row += tn_dropout_factor(&dropout, next, i % 100) == 0;
    }
    ck_assert_double_eq_tol(dropped / DRAWS, 0.3, 0.005);
    ck_assert_double_eq_tol(with_next_column / dropped, 0.3, 0.01);
    ck_assert_double_eq_tol(with_next_row / dropped, 0.3, 0.01);
}
