/* `tensord serve`. argv[0] is the command's name. Returns the exit status. */
#pragma once

int td_command_serve(int argc, char **argv);
