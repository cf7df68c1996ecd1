/* Text encodings. Pure; a buffer's failure is sticky as usual. */
#pragma once

#include "engine/base/buffer.h"

#include <stdint.h>

/* The length of the well-formed UTF-8 character at the start of `text`, or 0. */
size_t td_utf8_length(td_slice text);
bool td_utf8_valid(td_slice text);
/* Writes a code point in at most four bytes, and returns the position after them. */
char *td_utf8_put(char *out, uint32_t code);

/* The value of a hexadecimal digit, or -1. */
int td_hex_digit(char c);

void td_base64_encode(td_buffer *out, td_slice bytes);
/* Takes the standard and the URL-safe alphabet, line breaks, and missing padding. False if `text` is not base64. */
bool td_base64_decode(td_buffer *out, td_slice text);

/* Without the byte order mark that Windows editors put first. */
td_slice td_slice_without_mark(td_slice text);
/* Without leading and trailing white space. */
td_slice td_slice_trim(td_slice text);
/* Takes what stands before the first `separator` off `rest`, or all of it. False once `rest` is used up. */
bool td_slice_split(td_slice *rest, char separator, td_slice *part);
/* The same for a line, which may end in "\n", "\r\n" or "\r". */
bool td_slice_line(td_slice *rest, td_slice *line);
/* Compares ASCII letters without case. */
bool td_slice_is_caseless(td_slice slice, const char *text);
/* True if all of `text` is decimal digits whose value fits. Leading zeros are allowed. */
bool td_slice_to_count(td_slice text, int64_t *count);
