#include "engine/base/nearest.h"
#include "engine/base/size.h"
#include "engine/kernels/kernels.h"
#include "server/commands/commands.h"
#include "server/serve.h"

#include <stdio.h>
#include <unistd.h>

static const struct {
    const char *name, *arguments, *help;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"serve", "PATH...", "serve models over HTTP", td_command_serve},
    {"run", "MODEL", "run a model once, and print its outputs", td_command_run},
    {"inspect", "MODEL", "list a model's inputs, outputs, variables and unsupported ops", td_command_inspect},
    {"bench", "MODEL", "time a model, op by op", td_command_bench},
    {"backup", "", "copy the embedded store, even while it is being served", td_command_backup},
    {"move-store", "", "copy the embedded store into PostgreSQL", td_command_move_store},
    {"health", "", "exit with 0 if the daemon on this machine is ready", td_command_health},
};

static void describe(FILE *out) {
    fputs("tensord serves ONNX, TensorFlow and JSON graphs.\n\nUsage:\n", out);
    for (size_t i = 0; i < TD_COUNT_OF(commands); i++)
        fprintf(out, "  tensord %-10s %-8s %s\n", commands[i].name, commands[i].arguments, commands[i].help);
    fputs("  tensord --version\n\n`tensord COMMAND --help` lists a command's options.\n", out);
}

int main(int argc, char **argv) {
    if (td_kernels_refused()) {
        fprintf(stderr, "tensord: TENSORD_ISA is '%s', but this CPU runs only:", td_kernels_refused());
        for (size_t i = 0; td_kernels_at(i); i++) fprintf(stderr, " %s", td_kernels_at(i)->name);
        fputc('\n', stderr);
        return 2;
    }
    if (argc == 3 && strcmp(argv[1], "help") == 0) argv[1] = argv[2], argv[2] = "--help";
    td_slice name = td_slice_of(argc > 1 ? argv[1] : "");
    if (td_slice_is(name, "--version") || td_slice_is(name, "version")) return puts("tensord " TD_VERSION) < 0;
    if (argc < 2 || td_slice_is(name, "--help") || td_slice_is(name, "-h") || td_slice_is(name, "help")) {
        describe(argc < 2 ? stderr : stdout);
        return argc < 2 ? 2 : 0;
    }
    /* TF Serving is started with flags alone. */
    if (td_slice_starts_with(name, "--")) return td_command_serve(argc, argv);
    td_nearest nearest = {.wanted = name};
    for (size_t i = 0; i < TD_COUNT_OF(commands); i++) {
        if (td_slice_is(name, commands[i].name)) return commands[i].run(argc - 1, argv + 1);
        td_nearest_offer(&nearest, td_slice_of(commands[i].name));
    }
    td_error err;
    td_error_set(&err, TD_INVALID, "there is no command '%s'", name.data);
    if (!nearest.best.data && access(name.data, F_OK) == 0) td_error_append(&err, "; try: tensord serve %s", name.data);
    td_nearest_suggest(&nearest, &err);
    fprintf(stderr, "tensord: %s\n\n", err.message);
    describe(stderr);
    return 2;
}
