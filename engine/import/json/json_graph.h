/* Graphs written in JSON. docs/graphs.md describes the format. */
#pragma once

#include "engine/import/source.h"

td_importer td_import_json;
