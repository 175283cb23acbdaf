// --manual: the man page, which the build installs.
#include <stdio.h>

#include "host/cli/commands.h"
#include "host/loader/slots.h"

static const char opening[] = ".SH NAME\n"
                              "tenter \\- train neural networks, with every decision of the training step in a plugin\n"
                              ".SH SYNOPSIS\n"
                              ".B tenter\n"
                              ".IR COMMAND \" [\" FLAG ...]\n"
                              ".SH DESCRIPTION\n"
                              "Tenter trains the model that a run file describes, in YAML or JSON.\n"
                              "It reads and writes transformers' model folders.\n"
                              "Results go to standard output, progress and errors to standard error.\n"
                              ".PP\n"
                              "A plugin is a shared object.\n"
                              "It is native code that runs with your rights.\n"
                              ".SH COMMANDS\n";

static const char closing[] = ".SH ENVIRONMENT\n"
                              ".TP\n.B TENTER_DUCKDB\n"
                              "The libduckdb.so that reads Parquet files.\n"
                              ".TP\n.B TENTER_PLUGIN_PATH\n"
                              "Folders of plugins, with colons between them.\n"
                              "They come after those of the command line and the run file.\n"
                              ".TP\n.B TENTER_PLUGIN_TIMEOUT\n"
                              "The seconds that a plugin may take to load.\n"
                              ".TP\n.B OMP_NUM_THREADS\n"
                              "How many threads compute on the CPU.\n"
                              ".SH FILES\n"
                              ".TP\n.I $XDG_DATA_HOME/tenter/plugins\n"
                              "Your own plugins; by default in\n.IR \\(ti/.local/share .\n"
                              ".TP\n.I LIBDIR/tenter/plugins\n"
                              "The shipped plugins, which are looked for last.\n"
                              ".TP\n.I DATADIR/tenter/examples\n"
                              "Run files to copy.\n"
                              ".SH \"EXIT STATUS\"\n"
                              "0 when done, 2 for bad usage or input, 1 for any other failure,\n"
                              "and 128 + N when signal N has stopped a run after a checkpoint.\n";

static void print_escaped(const char *font, const char *text) {
    printf("\\f%s", font);
    for (; *text; text++) {
        if (*text == '-' || *text == '\\') putchar('\\');
        putchar(*text == '\\' ? 'e' : *text);
    }
}

static void print_entry(const char *name, const char *value, const char *help) {
    puts(".TP");
    print_escaped("B", name);
    if (value) {
        putchar(' ');
        print_escaped("I", value);
    }
    puts("\\fR");
    print_escaped("R", help);
    putchar('\n');
}

static void print_slots(void) {
    static const char *const ranks[] = {[TN_TOGETHER] = "all ranks together",
                                        [TN_APART] = "each rank in its own time",
                                        [TN_OWN_SHARE] = "each rank for its own layers",
                                        [TN_FIRST_CHUNK] = "every pipeline stage",
                                        [TN_LAST_CHUNK] = "every pipeline stage"};
    puts(".SH SLOTS\nThe functions that a plugin can fill, in the order in which they run, each with its table.");
    TN_EACH_SLOT(slot) {
        printf(".IP \"\\fB%s\\fR \\fI%s\\fR\"\nruns on %s%s%s\n", slot->name, slot->table, ranks[slot->ranks],
               slot->flags & TN_REQUIRED ? "; required" : "",
               slot->flags & TN_REVERSED ? "; the run file's last hook goes first" : "");
    }
}

tn_status tn_command_manual(const tn_invocation *call, tn_error *error) {
    (void)call, (void)error;
    printf(".TH TENTER 1 \"\" \"Tenter %s\"\n%s", TN_VERSION, opening);
    const tn_command *command;
    for (int i = 0; (command = tn_command_at(i)); i++) {
        print_entry(command->name, command->operand, command->help);
        puts(".RS");
        for (int flag = 0; flag < TN_FLAGS; flag++)
            if (command->flags >> flag & 1)
                print_entry(tn_flag_at(flag)->name, tn_flag_at(flag)->value, tn_flag_at(flag)->help);
        puts(".RE");
    }
    print_slots();
    fputs(closing, stdout);
    return TN_OK;
}
