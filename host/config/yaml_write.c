#include <yaml.h>

#include "host/base/encoding.h"
#include "host/base/words.h"
#include "host/config/yaml_io.h"

// Text that a reader would take for something else.
static bool needs_quotes(const tn_node *node) {
    double number;
    bool flag;
    return node->quoted &&
           (tn_word_in(node->text, "|~|null|Null|NULL") || tn_node_number(node, &number) || tn_node_flag(node, &flag));
}

// libyaml takes the control character U+0085 for a line end, and escapes it only in double quotes.
static int add_scalar(yaml_document_t *document, const char *text, bool quoted) {
    return yaml_document_add_scalar(document, NULL, (const yaml_char_t *)text, -1,
                                    quoted || strstr(text, "\xc2\x85") ? YAML_DOUBLE_QUOTED_SCALAR_STYLE
                                                                       : YAML_ANY_SCALAR_STYLE);
}

static tn_status check_text(const tn_node *node, tn_error *error) {
    for (const char *const *text = (const char *[]){node->key ? node->key : "", node->text, NULL}; *text; text++)
        if (tn_utf8_length(*text, (int64_t)strlen(*text)) != (int64_t)strlen(*text))
            return tn_refuse(error, "\"%s\" is not UTF-8, which a run's settings must be; rename it", *text);
    for (const tn_node *child = node->first; child; child = child->next) TN_TRY(check_text(child, error));
    return TN_OK;
}

// The node's index in the document, or 0 on failure.
static int add_node(yaml_document_t *document, const tn_node *node, int depth) {
    if (node->kind == TN_NODE_NULL) return add_scalar(document, "null", false);
    if (node->kind == TN_NODE_SCALAR) return add_scalar(document, node->text, needs_quotes(node));
    const bool list = node->kind == TN_NODE_LIST, block = depth <= (list ? 1 : 0);
    const int parent =
        list ? yaml_document_add_sequence(document, NULL, block ? YAML_BLOCK_SEQUENCE_STYLE : YAML_FLOW_SEQUENCE_STYLE)
             : yaml_document_add_mapping(document, NULL, block ? YAML_BLOCK_MAPPING_STYLE : YAML_FLOW_MAPPING_STYLE);
    for (const tn_node *child = node->first; parent && child; child = child->next) {
        const int key = list ? 1 : add_scalar(document, child->key, tn_word_in(child->key, "|~|null|Null|NULL|<<")),
                  value = add_node(document, child, depth + 1);
        if (!key || !value) return 0;
        if (list ? !yaml_document_append_sequence_item(document, parent, value)
                 : !yaml_document_append_mapping_pair(document, parent, key, value))
            return 0;
    }
    return parent;
}

tn_status tn_yaml_write(FILE *stream, const tn_node *map, tn_error *error) {
    yaml_emitter_t emitter;
    yaml_document_t document;
    TN_TRY(check_text(map, error));
    if (!yaml_emitter_initialize(&emitter)) return tn_fail(error, "out of memory");
    yaml_emitter_set_output_file(&emitter, stream);
    yaml_emitter_set_unicode(&emitter, 1);
    yaml_emitter_set_width(&emitter, 110);
    bool written = yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1);
    if (written && !add_node(&document, map, 0)) {
        yaml_document_delete(&document);
        written = false;
    }
    written = written && yaml_emitter_dump(&emitter, &document) && yaml_emitter_flush(&emitter);
    if (!written)
        tn_report(error, TN_FAILED, "cannot write the settings: %s",
                  emitter.problem ? emitter.problem : "out of memory");
    yaml_emitter_delete(&emitter);
    return written ? TN_OK : TN_FAILED;
}
