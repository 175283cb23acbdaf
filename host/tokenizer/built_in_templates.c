#include "host/tokenizer/built_in_templates.h"

#include <stdio.h>

#include "host/base/scalar.h"

// Tools, calls and reasoning are in the tags that most ChatML models use, which inference servers know how to parse.
static const char chatml[] =
    "{%- for message in messages %}\n"
    "    {%- if loop.first and tools and message['role'] != 'system' %}\n"
    "        {{- '<|im_start|>system\\n<tools>\\n' + (tools | tojson) + '\\n</tools><|im_end|>\\n' }}\n"
    "    {%- endif %}\n"
    "    {{- '<|im_start|>' + message['role'] + '\\n' }}\n"
    "    {%- if message['reasoning_content'] %}\n"
    "        {{- '<think>\\n' + message['reasoning_content'] + '\\n</think>\\n' }}\n"
    "    {%- endif %}\n"
    "    {%- if message['content'] %}\n"
    "        {{- message['content'] }}\n"
    "    {%- endif %}\n"
    "    {%- if loop.first and tools and message['role'] == 'system' %}\n"
    "        {{- '\\n<tools>\\n' + (tools | tojson) + '\\n</tools>' }}\n"
    "    {%- endif %}\n"
    "    {%- if message['tool_calls'] %}\n"
    "        {%- for call in message['tool_calls'] %}\n"
    "            {%- if call['function'] %}\n"
    "                {%- set call = call['function'] %}\n"
    "            {%- endif %}\n"
    "            {{- '<tool_call>\\n{\"name\": ' + (call['name'] | tojson) }}\n"
    "            {{- ', \"arguments\": ' + (call['arguments'] | tojson) + '}\\n</tool_call>' }}\n"
    "        {%- endfor %}\n"
    "    {%- endif %}\n"
    "    {{- '<|im_end|>\\n' }}\n"
    "{%- endfor %}\n"
    "{%- if add_generation_prompt %}\n"
    "    {{- '<|im_start|>assistant\\n' }}\n"
    "{%- endif %}\n";

static const tn_built_in_template templates[] = {{"chatml", chatml, {"<|im_start|>", "<|im_end|>"}}};

const tn_built_in_template *tn_built_in_template_named(const char *name, tn_error *error) {
    char names[256] = "";
    for (int64_t i = 0; i < TN_COUNT(templates); i++) {
        if (strcmp(name, templates[i].name) == 0) return &templates[i];
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", templates[i].name);
    }
    return tn_refuse_null(error, "chat_template is %sor the path of a .jinja file, not \"%.200s\"", names, name);
}
