#include "engine/store/schema.h"
#include "engine/store/store.h"

#include <criterion/criterion.h>
#include <ftw.h>
#include <stdio.h>

static char folder[] = "/tmp/tensord-store-XXXXXX";
static td_error err;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void) { nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS); }

/* A store in the present format, with one scope. */
static void make_store(void) {
    cr_assert(mkdtemp(folder));
    td_store *store = td_store_open(folder, (td_quota){0}, &err);
    cr_assert(store, "%s", err.message);
    td_change change = {
        TD_CHANGE_CREATE, td_slice_of("t"), {.uid = 1, .version = 7, .id = td_slice_of("s")}, .err = &err};
    td_store_commit(store, &(td_change *){&change}, 1);
    cr_assert_eq(change.outcome, TD_CHANGE_STORED);
    td_store_close(store);
}

TestSuite(schema, .init = make_store, .fini = remove_folder);

/* Migrates through the real steps and then `extra`. */
static bool migrate_with(td_sql *sql, td_migration extra) {
    td_migration steps[16];
    cr_assert_lt(td_schema.count, TD_COUNT_OF(steps));
    memcpy(steps, td_schema.steps, td_schema.count * sizeof *steps);
    steps[td_schema.count] = extra;
    return td_schema_migrate(sql, (td_migrations){steps, td_schema.count + 1}, &err);
}

static const td_statement next_format[] = {
    {"ALTER TABLE tensord_scopes ADD COLUMN twice BIGINT"},
    {"UPDATE tensord_scopes SET twice = 2 * version"},
    {"UPDATE no_such_table SET x = 1"},
};
static const td_statement read_twice = {"SELECT twice FROM tensord_scopes"};

Test(schema, a_migration_keeps_the_data_and_locks_older_programs_out) {
    td_sql *sql = td_sqlite_open(folder, &err);
    cr_assert(migrate_with(sql, (td_migration){next_format, 2}), "%s", err.message);
    cr_assert(migrate_with(sql, (td_migration){next_format, 2}), "a step ran twice: %s", err.message);
    int64_t twice = 0;
    TD_SQL_SEND(sql, &read_twice, .row = td_sql_take_integer, .context = &twice);
    cr_assert(td_sql_wait(sql, &err));
    cr_expect_eq(twice, 14);
    sql->close(sql);

    cr_expect_null(td_store_open(folder, (td_quota){0}, &err));
    cr_expect(strstr(err.message, "from a newer tensord"), "%s", err.message);
}

Test(schema, a_migration_that_fails_leaves_the_old_format) {
    td_sql *sql = td_sqlite_open(folder, &err);
    cr_assert_not(migrate_with(sql, (td_migration){next_format, 3}));
    int64_t format = 0;
    cr_assert(td_schema_read_format(sql, td_schema, &format, &err), "%s", err.message);
    cr_expect_eq(format, (int64_t)td_schema.count);
    TD_SQL_SEND(sql, &read_twice);
    cr_expect_not(td_sql_wait(sql, &err), "the new column stayed");
    sql->close(sql);
}
