#include "host/model/reference.h"

static const char state_name[] = "reference";

static tn_plugin_instance *new_adapter(const tn_model *model) {
    return model->adapter.folder ? NULL : model->adapter.instance;
}

tn_status tn_reference_keep(tn_model *model, tn_engine *engine) {
    model->weights.reference = (tn_stand_in){model->referrer, state_name};
    TN_EACH(weight, &model->weights) {
        const bool turned_off = weight->declarer && weight->declarer == new_adapter(model) && !weight->copy_of;
        if (model->referrer && !weight->leaf.frozen && !turned_off)
            TN_TRY(TN_SCOPED(engine, tn_weight_state(engine, weight, model->referrer, state_name, TN_SHADOW)));
    }
    return TN_OK;
}

tn_status tn_reference_show(tn_model *model, tn_weights *weights, tn_engine *engine, bool on) {
    model->turned_off = on ? new_adapter(model) : NULL;
    weights->reference = (tn_stand_in){model->referrer, state_name};
    return tn_weights_lend_state(weights, engine, on);
}
