#include "engine/base/text.h"

#include "engine/base/size.h"

#include <ctype.h>
#include <strings.h>

size_t td_utf8_length(td_slice text) {
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text.data;
    if (!text.size || bytes[0] < 0x80) return text.size > 0;
    size_t length = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    if (bytes[0] < 0xC0 || bytes[0] > 0xF4 || length > text.size) return 0;
    uint32_t code = bytes[0] & (0x7F >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80) return 0;
        code = code << 6 | (bytes[i] & 0x3F);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= smallest[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

char *td_utf8_put(char *out, uint32_t code) {
    int following = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *out++ = (char)(following ? (0xFF80U >> following | code >> 6 * following) : code);
    while (following--) *out++ = (char)(0x80 | (code >> 6 * following & 0x3F));
    return out;
}

bool td_utf8_valid(td_slice text) {
    for (size_t at = 0, length; at < text.size; at += length)
        if (!(length = td_utf8_length((td_slice){text.data + at, text.size - at}))) return false;
    return true;
}

int td_hex_digit(char c) { return !isxdigit((unsigned char)c) ? -1 : c <= '9' ? c - '0' : (c | 0x20) - 'a' + 10; }

static const char base64_alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void td_base64_encode(td_buffer *out, td_slice bytes) {
    size_t size = td_divide_up(bytes.size, 3) * 4;
    char *to = td_buffer_reserve(out, size);
    if (!to) return;
    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t count = TD_MIN(bytes.size - at, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < count; i++) group |= (uint32_t)(unsigned char)bytes.data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++) *to++ = i <= count ? base64_alphabet[group >> (18 - 6 * i) & 63] : '=';
    }
    out->size += size;
}

bool td_base64_decode(td_buffer *out, td_slice text) {
    /* One more than each character's value, so that 0 marks the rest. */
    uint8_t values[256] = {['-'] = 63, ['_'] = 64};
    for (int i = 0; i < 64; i++) values[(unsigned char)base64_alphabet[i]] = (uint8_t)(i + 1);
    text = td_slice_trim(text);
    while (td_slice_ends_with(text, "=")) text.size--;
    if (!td_buffer_reserve(out, text.size / 4 * 3 + 3)) return true;
    uint32_t group = 0, bits = 0;
    for (size_t at = 0; at < text.size; at++) {
        unsigned char c = (unsigned char)text.data[at];
        if (c == '\n' || c == '\r') continue;
        if (!values[c]) return false;
        group = group << 6 | (values[c] - 1U);
        bits += 6;
        if (bits < 8) continue;
        bits -= 8;
        out->data[out->size++] = (char)(group >> bits);
    }
    return bits < 6;
}

td_slice td_slice_without_mark(td_slice text) {
    return td_slice_starts_with(text, "\xEF\xBB\xBF") ? (td_slice){text.data + 3, text.size - 3} : text;
}

td_slice td_slice_trim(td_slice text) {
    while (text.size && isspace((unsigned char)text.data[0])) text.data++, text.size--;
    while (text.size && isspace((unsigned char)text.data[text.size - 1])) text.size--;
    return text;
}

bool td_slice_split(td_slice *rest, char separator, td_slice *part) {
    if (!rest->size) return false;
    const char *found = memchr(rest->data, separator, rest->size);
    *part = (td_slice){rest->data, found ? (size_t)(found - rest->data) : rest->size};
    size_t taken = part->size + (found != NULL);
    *rest = (td_slice){rest->data + taken, rest->size - taken};
    return true;
}

bool td_slice_line(td_slice *rest, td_slice *line) {
    size_t size = 0;
    while (size < rest->size && rest->data[size] != '\n' && rest->data[size] != '\r') size++;
    bool pair = size + 1 < rest->size && rest->data[size] == '\r' && rest->data[size + 1] == '\n';
    if (!td_slice_split(rest, size < rest->size ? rest->data[size] : '\n', line)) return false;
    *rest = (td_slice){rest->data + pair, rest->size - pair};
    return true;
}

bool td_slice_is_caseless(td_slice slice, const char *text) {
    return slice.size == strlen(text) && (!slice.size || strncasecmp(slice.data, text, slice.size) == 0);
}

bool td_slice_to_count(td_slice text, int64_t *count) {
    *count = 0;
    for (size_t i = 0; i < text.size; i++)
        if (!isdigit((unsigned char)text.data[i]) || !td_checked_mul(*count, 10, count) ||
            !td_checked_add(*count, text.data[i] - '0', count))
            return false;
    return text.size > 0;
}
