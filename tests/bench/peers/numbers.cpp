// Times tensord's tensor reader and writer beside the fastest C++ routines, on the JSON array in a file.
//
//     numbers read|write float32|int64 FILE
//
// prints a line for each contender: its name, and its best time for a number in nanoseconds. They take turns, and
// their results must agree. The peers are spared all that a server must add: ranges, shapes and allocation.
#include <dragonbox/dragonbox_to_chars.h>
#include <fast_float/fast_float.h>
#include <simdjson.h>

#include <charconv>
#include <chrono>
#include <functional>
#include <iostream>
#include <map>
#include <vector>

extern "C" {
#include "tests/bench/peers/numbers.h"
}

namespace {

using contenders = std::map<std::string, std::function<void()>>;

void race(const contenders &all, size_t count, const std::function<bool()> &agrees) {
    std::map<std::string, double> best;
    for (int round = 0; round < 25; round++)
        for (const auto &[name, run] : all) {
            auto start = std::chrono::steady_clock::now();
            run();
            std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
            if (!round || took.count() < best[name]) best[name] = took.count();
            if (!round && !agrees()) throw std::runtime_error(name + " gives another result");
        }
    for (const auto &[name, time] : best) std::cout << name << ' ' << time / count << '\n';
}

template <class T, class Parse> void read_each(std::string_view text, T *out, Parse parse) {
    for (const char *at = text.data(), *end = at + text.size(); *at != ']';) {
        at += 1 + (at[1] == ' ');
        at = parse(at, end, *out++).ptr;
    }
}

template <class T> std::vector<T> read_all(std::string_view text) {
    std::vector<T> values(std::count(text.begin(), text.end(), ',') + 1);
    read_each(text, values.data(), [](auto at, auto end, T &value) { return std::from_chars(at, end, value); });
    return values;
}

template <class T> void race_readers(const simdjson::padded_string &json) {
    constexpr bool is_float = std::is_same_v<T, float>;
    std::string_view text = json;
    std::vector<T> expected = read_all<T>(text), values(expected.size());
    simdjson::ondemand::parser parser;
    const void *result = values.data();
    contenders all = {
        {"tensord", [&] { result = numbers_read(text.data(), text.size(), is_float); }},
        {"std::from_chars",
         [&] { read_each(text, values.data(), [](auto at, auto end, T &v) { return std::from_chars(at, end, v); }); }},
        {"simdjson",
         [&] {
             T *out = values.data();
             simdjson::ondemand::document document = parser.iterate(json);
             for (auto item : document) *out++ = T(std::conditional_t<is_float, double, T>(item));
         }},
    };
    if constexpr (is_float)
        all["fast_float"] = [&] {
            read_each(text, values.data(), [](auto at, auto end, T &v) { return fast_float::from_chars(at, end, v); });
        };
    race(all, expected.size(), [&] {
        bool same = std::equal(expected.begin(), expected.end(), static_cast<const T *>(result));
        std::fill(values.begin(), values.end(), 0);
        return same;
    });
}

template <class T> void race_writers(std::string_view json) {
    std::vector<T> values = read_all<T>(json);
    std::string room(32 * values.size(), ' ');
    std::string_view text;
    auto write_each = [&](auto write) {
        char *at = room.data();
        for (T value : values) *at = ',', at = write(at + 1, value);
        room[0] = '[', *at++ = ']';
        text = {room.data(), size_t(at - room.data())};
    };
    contenders all = {
        {"tensord",
         [&] {
             size_t size;
             const char *written = numbers_write(values.data(), values.size(), std::is_same_v<T, float>, &size);
             text = {written, size};
         }},
        {"std::to_chars", [&] { write_each([](char *at, T value) { return std::to_chars(at, at + 31, value).ptr; }); }},
    };
    if constexpr (std::is_same_v<T, float>)
        all["dragonbox"] = [&] { write_each([](char *at, T value) { return jkj::dragonbox::to_chars_n(value, at); }); };
    race(all, values.size(), [&] { return read_all<T>(text) == values; });
}

template <class T> void run(std::string_view task, const simdjson::padded_string &json) {
    task == "read" ? race_readers<T>(json) : race_writers<T>(json);
}

} // namespace

int main(int, char **argv) {
    simdjson::padded_string json = simdjson::padded_string::load(argv[3]);
    std::string_view(argv[2]) == "float32" ? run<float>(argv[1], json) : run<int64_t>(argv[1], json);
}
