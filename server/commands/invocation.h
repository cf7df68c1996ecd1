/* What the commands share: reading a command line, loading its model, and printing the result or the error. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/graph/model.h"

#include <getopt.h>

/* One use of an option. `letter` is its `val` in the command's table. */
typedef struct {
    int letter;
    const char *name, *value;
} td_argument;

typedef struct {
    const char *path;
    td_model *model; /* imported, and not prepared */
    TD_VECTOR(td_argument) arguments;
    td_buffer out; /* printed if the command succeeds */
} td_invocation;

typedef struct {
    const char *help;
    const struct option *options; /* with TD_HELP_OPTION */
    bool takes_model;
    bool (*act)(td_invocation *invocation, td_error *err);
} td_command;

#define TD_HELP_OPTION                                                                                                 \
    { "help", no_argument, NULL, 'h' }

/* The exit status: 0, 1 if the command failed, or 2 if its options or operands are not ones that it takes. */
int td_command_invoke(const td_command *command, int argc, char **argv);

/* The last use of an option, or NULL. */
const td_argument *td_invocation_find(const td_invocation *invocation, int letter);
/* Leaves `number` alone if the option is absent. */
bool td_invocation_count(const td_invocation *invocation, int letter, int64_t least, int64_t most, int64_t *number,
                         td_error *err);
