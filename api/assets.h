/* The files that are built into the binary: the console and the OpenAPI description. */
#pragma once

#include "api/exchange.h"

td_handler td_console, td_openapi;
