/* What `bench` measured, for people and for programs. Failure is the buffer's. */
#pragma once

#include "server/commands/measure.h"

/* It reorders the profile's steps. */
void td_report_text(td_buffer *out, const td_trial *trial, td_measures *measures, size_t most_steps);
void td_report_json(td_buffer *out, const td_trial *trial, const td_measures *measures);
