// The command line. The parser, --help, the man page and the completion script all read the two tables here.
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <tenter/trainer.h>
#include <unistd.h>

#include "host/base/console.h"
#include "host/base/scalar.h"
#include "host/base/words.h"
#include "host/cli/commands.h"
#include "host/config/settings.h"

static const tn_flag_spec flags[TN_FLAGS] = {
    [TN_FLAG_PLUGIN_DIR] = {"--plugin-dir", "DIR", "look for plugins here first"},
    [TN_FLAG_SET] = {"--set", "KEY.PATH=VALUE", "change a setting of the run file"},
    [TN_FLAG_HOOK] = {"--hook", "NAME[:OPT=VAL,...]", "add a hook, or change a listed one; a new id= adds an instance"},
    [TN_FLAG_NO_HOOK] = {"--no-hook", "NAME", "leave out a hook that is listed or on by default"},
    [TN_FLAG_OVERWRITE] = {"--overwrite", NULL, "replace the run that output_dir holds"},
    [TN_FLAG_RESUME] = {"--resume", NULL, "go on from the newest whole checkpoint, if there is one"},
    [TN_FLAG_JSON] = {"--json", NULL, "print JSON"},
    [TN_FLAG_DEVICE] = {"--device", "D", "such as cpu, cpu:avx2, cuda or cuda:1"},
    [TN_FLAG_CHAT] = {"--chat", NULL, "take the text as a user's message, in the model's chat template"},
    [TN_FLAG_MESSAGES] = {"--messages", NULL, "take each line as a chat in JSON, and print its input_ids and labels"},
    [TN_FLAG_DECODE] = {"--decode", NULL, "go the other way, from a JSON array of ids to text"},
    [TN_FLAG_QUICK] = {"--quick", NULL, "leave out real models' sizes and repeated runs, which take minutes"},
    [TN_FLAG_OP] = {"--op", "NAME", "only this op"},
    [TN_FLAG_TABLE] = {"--table", "KIND", "its kind of table, such as callback or model (step)"},
    [TN_FLAG_OPTION] = {"--option", "OPT=VAL", "give the plugin an option"},
    [TN_FLAG_TIMEOUT] = {"--timeout", "SECONDS", "after which a run counts as hanging (60)"},
    [TN_FLAG_DTYPE] = {"--dtype", "D", "fp32, bf16 or fp16; for a GGUF file, also q8_0 or q4_0"},
    [TN_FLAG_PROMPT] = {"--prompt", "TEXT", "what to go on from"},
    [TN_FLAG_PROMPTS] = {"--prompts", "FILE", "JSON lines: print each record with its completion"},
    [TN_FLAG_BATCH_SIZE] = {"--batch-size", "N", "records to answer at once (16)"},
    [TN_FLAG_MAX_TOKENS] = {"--max-tokens", "N", "the most to add (the model's, or 200)"},
    [TN_FLAG_TEMPERATURE] = {"--temperature", "T", "0 takes the likeliest token (the model's, or 0)"},
    [TN_FLAG_TOP_K] = {"--top-k", "K", "draw from so many of the likeliest, or 0 for all (the model's)"},
    [TN_FLAG_TOP_P] = {"--top-p", "P", "draw from the fewest that have this probability (the model's, or 1)"},
    [TN_FLAG_REPETITION_PENALTY] = {"--repetition-penalty", "R", "above 1 discourages repeats (the model's, or 1)"},
    [TN_FLAG_SEED] = {"--seed", "N", "of the draws (42)"},
    [TN_FLAG_RANKS] = {"--ranks", "N", "for a job of so many, without launching it"},
    [TN_FLAG_MEMORY] = {"--memory", "SIZE", "of each rank, such as 80GB: list the layouts that fit"},
    [TN_FLAG_MAX_SHARD_SIZE] = {"--max-shard-size", "SIZE",
                                "the most that one file of a folder holds (" TN_MAX_SHARD_SIZE ")"},
};

enum { RUN_FLAGS = 1 << TN_FLAG_PLUGIN_DIR | 1 << TN_FLAG_SET | 1 << TN_FLAG_HOOK | 1 << TN_FLAG_NO_HOOK };

static tn_status print_help(const tn_invocation *call, tn_error *error);
static tn_status print_version(const tn_invocation *call, tn_error *error);

static const tn_command commands[] = {
    {"train", "RUN.yaml", "train a model, and write it to output_dir",
     RUN_FLAGS | 1 << TN_FLAG_OVERWRITE | 1 << TN_FLAG_RESUME, tn_command_train},
    {"eval", "RUN.yaml", "evaluate the run's model once, and print the figures as JSON", RUN_FLAGS, tn_command_eval},
    {"predict", "RUN.yaml", "print each evaluation sample's loss, and a classifier's label, as JSON", RUN_FLAGS,
     tn_command_predict},
    {"plan", "RUN.yaml", "show the settings, the data, the hooks' order and the memory, without training",
     RUN_FLAGS | 1 << TN_FLAG_RANKS | 1 << TN_FLAG_MEMORY, tn_command_plan},
    {"export", "SOURCE TARGET", "write a checkpoint, output_dir or model as a model folder, or as TARGET.gguf",
     1 << TN_FLAG_DTYPE | 1 << TN_FLAG_MAX_SHARD_SIZE | 1 << TN_FLAG_PLUGIN_DIR, tn_command_export},
    {"generate", "MODEL", "continue a text or answer a file of prompts, with a model, an adapter or an output_dir",
     1 << TN_FLAG_PROMPT | 1 << TN_FLAG_PROMPTS | 1 << TN_FLAG_CHAT | 1 << TN_FLAG_BATCH_SIZE |
         1 << TN_FLAG_MAX_TOKENS | 1 << TN_FLAG_TEMPERATURE | 1 << TN_FLAG_TOP_K | 1 << TN_FLAG_TOP_P |
         1 << TN_FLAG_REPETITION_PENALTY | 1 << TN_FLAG_SEED | 1 << TN_FLAG_DEVICE | 1 << TN_FLAG_DTYPE |
         1 << TN_FLAG_SET | 1 << TN_FLAG_PLUGIN_DIR,
     tn_command_generate},
    {"tokenize", "TOKENIZER_DIR FILE", "print the file's ids as a JSON array",
     1 << TN_FLAG_CHAT | 1 << TN_FLAG_MESSAGES | 1 << TN_FLAG_DECODE, tn_command_tokenize},
    {"--plugins", NULL, "list every plugin found, or why it does not load", 1 << TN_FLAG_PLUGIN_DIR | 1 << TN_FLAG_JSON,
     tn_command_plugins},
    {"plugin new", "NAME", "write the folder NAME, with a working plugin and its Meson file", 1 << TN_FLAG_TABLE,
     tn_command_plugin_new},
    {"plugin show", "NAME", "show the tables, slots and options of a plugin, by its name or file",
     1 << TN_FLAG_PLUGIN_DIR, tn_command_plugin_show},
    {"plugin check", "FILE.so", "look for a plugin's faults in small runs, and time its slots",
     1 << TN_FLAG_PLUGIN_DIR | 1 << TN_FLAG_SET | 1 << TN_FLAG_HOOK | 1 << TN_FLAG_DEVICE | 1 << TN_FLAG_OPTION |
         1 << TN_FLAG_TIMEOUT,
     tn_command_plugin_check},
    {"selftest", NULL, "check every op of every back end against the reference",
     1 << TN_FLAG_DEVICE | 1 << TN_FLAG_QUICK | 1 << TN_FLAG_OP, tn_command_selftest},
    {"bench", "[WORKLOAD]",
     "time a step and each op: of char, vit, resnet, bert, gpt2, llama, moe, lora, qlora, gpt2-gpu or a run file",
     RUN_FLAGS | 1 << TN_FLAG_DEVICE | 1 << TN_FLAG_DTYPE, tn_command_bench},
    {"--manual", NULL, "print the man page, in roff", 0, tn_command_manual},
    {"--completion", NULL, "print the completion script for bash", 0, tn_command_completion},
    {"--version", NULL, "print the version", 0, print_version},
    {"--help", NULL, "print this", 0, print_help},
};

const tn_command *tn_command_at(int index) { return index < TN_COUNT(commands) ? &commands[index] : NULL; }
const tn_flag_spec *tn_flag_at(int index) { return index < TN_FLAGS ? &flags[index] : NULL; }

tn_status tn_flag_bytes(const tn_invocation *call, tn_flag flag, const char *fallback, int64_t *bytes,
                        tn_error *error) {
    const char *text = tn_flag_value(call, flag) ?: fallback;
    if (!text || tn_node_bytes(&(tn_node){TN_NODE_SCALAR, .text = text}, bytes)) return TN_OK;
    return tn_refuse(error, "%s must be " TN_BYTES_ADVICE ", not \"%s\"", flags[flag].name, text);
}

static void print_entry(int indent, const char *name, const char *value, const char *help) {
    const int width = printf("%*s%s %s", indent, "", name, value ? value : "");
    printf("%*s%s\n", (int)tn_max(34 - width, 1), "", help);
}

static tn_status print_help(const tn_invocation *call, tn_error *error) {
    (void)call, (void)error;
    printf("Tenter trains neural networks, with every decision of the training step in a plugin.\n\n"
           "usage: %s COMMAND [FLAG...]\n\n",
           program_invocation_short_name);
    for (const tn_command *command = commands; command < commands + TN_COUNT(commands); command++) {
        print_entry(2, command->name, command->operand, command->help);
        for (int i = 0; i < TN_FLAGS; i++)
            if (command->flags >> i & 1) print_entry(6, flags[i].name, flags[i].value, flags[i].help);
    }
    puts("\nExit status: 0 done, 2 bad usage or input, 1 any other failure,\n128 + N stopped by signal N with a "
         "checkpoint saved.");
    return TN_OK;
}

static tn_status print_version(const tn_invocation *call, tn_error *error) {
    (void)call, (void)error;
    printf("tenter %s (plugin ABI %d.%d)\n", TN_VERSION, TN_ABI_MAJOR, TN_ABI_MINOR);
    return TN_OK;
}

// The second word of the command's name, if it has two and `word` is the first.
static const char *word_after(const tn_command *command, const char *word) {
    const size_t length = strlen(word);
    return strncmp(command->name, word, length) == 0 && command->name[length] == ' ' ? command->name + length + 1
                                                                                     : NULL;
}

// The command that the words start with.
static const tn_command *command_named(char *const *words) {
    for (const tn_command *command = commands; command < commands + TN_COUNT(commands); command++) {
        const char *second = word_after(command, words[0]);
        if (second ? words[1] && strcmp(second, words[1]) == 0
                   : !strchr(command->name, ' ') &&
                         strcmp(command->name, strcmp(words[0], "-h") == 0 ? "--help" : words[0]) == 0)
            return command;
    }
    return NULL;
}

// Reads "--flag", "--flag VALUE" or "--flag=VALUE", and moves *words to the last word used.
static tn_status read_flag(char ***words, tn_invocation *call, tn_error *error) {
    const char *word = **words;
    const size_t length = strcspn(word, "=");
    tn_guess guess = {.word = word};
    for (int i = 0; i < TN_FLAGS; i++) {
        const tn_flag_spec *flag = &flags[i];
        tn_guess_offer(&guess, flag->name);
        if (strncmp(flag->name, word, length) != 0 || flag->name[length]) continue;
        if (!flag->value && word[length]) return tn_refuse(error, "%s takes no value", flag->name);
        const char *value = !flag->value ? "" : word[length] ? word + length + 1 : *++*words;
        if (!value) return tn_refuse(error, "%s needs %s", flag->name, flag->value);
        call->arguments[call->count++] = (tn_argument){(tn_flag)i, value};
        return TN_OK;
    }
    tn_guess_offer(&guess, "--plugins");
    return tn_refuse(error, "unknown flag %s%s; see --help", word, guess.hint);
}

static tn_status refuse_command(const char *word, tn_error *error) {
    tn_guess guess = {.word = word};
    char seconds[256] = "";
    for (const tn_command *command = commands; command < commands + TN_COUNT(commands); command++) {
        const size_t used = strlen(seconds);
        tn_guess_offer(&guess, command->name);
        if (word_after(command, word))
            snprintf(seconds + used, sizeof seconds - used, "%s%s", used ? ", " : "", word_after(command, word));
    }
    if (*seconds) return tn_refuse(error, "%s must be followed by one of: %s; see --help", word, seconds);
    return tn_refuse(error, "unknown command \"%s\"%s; see --help", word, guess.hint);
}

static bool takes_two(const tn_command *command) { return command->operand && strchr(command->operand, ' '); }

static tn_status parse_and_run(char **words, tn_invocation *call, tn_error *error) {
    const tn_command *command = NULL;
    for (; *words; words++) {
        const tn_command *named = command_named(words);
        if (named && named->run == print_help) return print_help(call, error);
        if (named && !command)
            words += strchr((command = named)->name, ' ') != NULL;
        else if (**words == '-' && !named)
            TN_TRY(read_flag(&words, call, error));
        else if (!command)
            return words[1] && tn_word_in(words[1], "--help|-h") ? print_help(call, error)
                                                                 : refuse_command(*words, error);
        else if (command->operand && !call->operand)
            call->operand = *words;
        else if (takes_two(command) && !call->second_operand)
            call->second_operand = *words;
        else
            return tn_refuse(error, "%s does not take \"%s\"; see --help", command->name, *words);
    }
    if (!command) return tn_refuse(error, "give a command, such as train RUN.yaml or --plugins; see --help");
    if (command->operand && *command->operand != '[' && !(takes_two(command) ? call->second_operand : call->operand))
        return tn_refuse(error, "%s needs %s", command->name, command->operand);
    for (int i = 0; i < call->count; i++)
        if (!(command->flags >> call->arguments[i].flag & 1))
            return tn_refuse(error, "%s does not take %s; see --help", command->name,
                             flags[call->arguments[i].flag].name);
    return command->run(call, error);
}

// A file that took the number of a closed stream would get what is printed. Results still fail to be written.
static void fill_closed_streams(void) {
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
}

int tn_main(int argc, char **argv) {
    fill_closed_streams();
    signal(SIGXFSZ, SIG_IGN); // the write fails instead, and says why
    tn_error error = {0};
    tn_invocation call = {.arguments = tn_allocate(&error, argc, sizeof *call.arguments)};
    const tn_status status = call.arguments ? parse_and_run(argv + (argc > 0), &call, &error) : TN_FAILED;
    free(call.arguments);
    if (fflush(stdout) != 0 || ferror(stdout))
        tn_report(&error, TN_FAILED, "cannot write the results: %s", strerror(errno));
    if (error.status != TN_OK) tn_print_failure(&error);
    return error.status != TN_OK ? error.status : status;
}
