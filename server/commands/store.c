/* `tensord backup` and `tensord move-store`. */
#include "engine/store/store.h"
#include "server/commands/commands.h"
#include "server/commands/invocation.h"

#define DATA_HELP "  --data DIR   the store's folder (default: TENSORD_DATA, or $XDG_DATA_HOME/tensord)\n"

static const char backup_help[] =
    "Usage: tensord backup --to FILE [--data DIR]\n\n"
    "Copies the embedded store as it is at one instant, while a daemon may be serving from it.\n"
    "To restore, stop the daemon and make FILE the state.db of an empty folder.\n\n"
    "  --to FILE    a file that does not exist yet\n" DATA_HELP;

static const char move_help[] =
    "Usage: tensord move-store --to postgresql://... [--data DIR]\n\n"
    "Copies every scope and uploaded model from the embedded store into an empty database, all or nothing.\n"
    "Stop the daemon first. The folder is left as it is.\n\n"
    "  --to URL     the database (default: TENSORD_STORE)\n" DATA_HELP;

static const struct option options[] = {
    {"to", required_argument, NULL, 't'}, {"data", required_argument, NULL, 'd'}, TD_HELP_OPTION, {0}};

static const char *value_of(const td_invocation *invocation, int letter, const char *variable) {
    const td_argument *given = td_invocation_find(invocation, letter);
    const char *value = given ? given->value : variable ? getenv(variable) : NULL;
    return value && *value ? value : NULL;
}

static const char *find_folder(const td_invocation *invocation, td_arena *arena, td_error *err) {
    const char *folder = td_store_location(value_of(invocation, 'd', "TENSORD_DATA"), NULL, arena, err);
    return folder && td_store_exists(folder, err) ? folder : NULL;
}

static bool back_up(td_invocation *invocation, td_error *err) {
    const char *file = value_of(invocation, 't', NULL);
    if (!file) return td_fail(err, TD_INVALID, "say where the copy goes: --to FILE");
    /* What is left in the folder after a move to PostgreSQL must not pass for a backup. */
    if (value_of(invocation, 'd', "TENSORD_STORE") && !td_invocation_find(invocation, 'd'))
        return td_fail(err, TD_INVALID,
                       "TENSORD_STORE is set: back PostgreSQL up with pg_dump, or name a folder with --data");
    td_arena arena = {0};
    const char *folder = find_folder(invocation, &arena, err);
    bool ok = folder && td_store_backup(folder, file, err);
    td_arena_free(&arena);
    return ok;
}

static bool move(td_invocation *invocation, td_error *err) {
    const char *address = value_of(invocation, 't', "TENSORD_STORE");
    if (!address || !td_store_is_address(address))
        return td_fail(err, TD_INVALID, "say which database it goes to: --to postgresql://...");
    td_arena arena = {0};
    const char *folder = find_folder(invocation, &arena, err);
    td_store *source = folder ? td_store_open(folder, (td_quota){0}, err) : NULL;
    td_store *target = source ? td_store_open(address, (td_quota){0}, err) : NULL;
    int64_t scopes = 0, models = 0;
    bool ok = target && td_store_copy(source, target, &scopes, &models, err);
    td_buffer_printf(&invocation->out, "Copied %" PRId64 " scopes and %" PRId64 " models.\n", scopes, models);
    td_store_close(target);
    td_store_close(source);
    td_arena_free(&arena);
    return ok;
}

int td_command_backup(int argc, char **argv) {
    return td_command_invoke(&(td_command){backup_help, options, false, back_up}, argc, argv);
}

int td_command_move_store(int argc, char **argv) {
    return td_command_invoke(&(td_command){move_help, options, false, move}, argc, argv);
}
