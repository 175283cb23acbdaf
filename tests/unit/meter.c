#include "kernels/meter.h"

#include "kernels/backends.h"
#include "tests/unit/unit.h"

static tn_status matmul_with_an_epilogue(tn_device *device, const tn_matmul_args *args) {
    const tn_map_args doubling = {args->out, args->out, .rows = 1, .columns = 1, .function = TN_MAP_SCALE, .factor = 2};
    return TN_LAUNCH(device, map, &doubling);
}

TEST(an_op_that_launches_another_is_metered_as_one_call) {
    enum { CALLS = 20 };
    tn_error error = {0};
    tn_device *device = tn_backend_open("reference", &error);
    device->kernels.matmul = matmul_with_an_epilogue;
    float value = 1;
    const tn_matmul_args product = {{&value, TN_F32, 1}, .m = 1, .n = 1, .k = 1};
    tn_op_total totals[TN_OP_COUNT];
    ASSERT_OK(tn_meter_start(device, (tn_work){1, 1}), &error);
    for (int i = 0; i < CALLS; i++) ASSERT_OK(TN_LAUNCH(device, matmul, &product), &error);
    ASSERT_OK(tn_meter_stop(device, totals), &error);
    ck_assert_float_eq(value, 1 << CALLS);
    ck_assert_int_eq(totals[TN_OP_matmul].calls, CALLS);
    ck_assert_int_eq(totals[TN_OP_map].calls, 0);
    device->runtime->close(device);
}
