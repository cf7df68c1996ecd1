/* The commands other than `serve`. argv[0] is the command's name. Each reads its own options, reports its own errors on
 * standard error, and returns the exit status. */
#pragma once

int td_command_run(int argc, char **argv);
int td_command_inspect(int argc, char **argv);
int td_command_bench(int argc, char **argv);
int td_command_backup(int argc, char **argv);
int td_command_move_store(int argc, char **argv);
int td_command_health(int argc, char **argv);
