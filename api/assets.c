#include "api/assets.h"

static const struct {
    const char *name, *text;
} assets[] = {
#include "assets.def"
};

static const char *const content_types[][2] = {
    {".html", "text/html; charset=utf-8"}, {".js", "text/javascript; charset=utf-8"},
    {".css", "text/css; charset=utf-8"},   {".svg", "image/svg+xml"},
    {".yaml", "application/yaml"},
};

static void send_asset(td_exchange *exchange, td_slice name) {
    for (size_t i = 0; i < TD_COUNT_OF(assets); i++) {
        if (!td_slice_is(name, assets[i].name)) continue;
        for (size_t type = 0; type < TD_COUNT_OF(content_types); type++)
            if (td_slice_ends_with(name, content_types[type][0])) exchange->content_type = content_types[type][1];
        td_reply_header(exchange, "Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'");
        td_reply_header(exchange, "Cache-Control", "no-cache");
        td_buffer_text(&exchange->reply, assets[i].text);
        td_reply(exchange);
        return;
    }
    td_reply_fail(exchange, TD_NOT_FOUND, "the console has no file '%.*s'", TD_SLICE_ARGS(name));
}

void td_console(td_exchange *exchange) {
    td_slice name = td_exchange_parameter(exchange, "file");
    send_asset(exchange, name.data ? name : td_slice_of("index.html"));
}

void td_openapi(td_exchange *exchange) { send_asset(exchange, td_slice_of("openapi.yaml")); }
