/* Small models written as one expression, for tests that have many cases.
 *
 *     Conv{pads=[1,1] auto_pad=NOTSET}(<1,2,5>, <3,2,3>, _)
 *
 * <2,3> is an input of that shape, filled with seeded numbers of magnitude 0.2 to 0.9, which <+2,3> keeps positive;
 * $0 is the first input again, and v<2> a variable. _ is an absent input. A JSON array, number or bool is a constant:
 * int64, or the model's float dtype if it has a point; f or i before it makes it float32 or int32. Op*3(...) has three
 * outputs, and Op(...).1 picks one. An attribute's value `float` is the model's float dtype; other text may be
 * 'quoted'. */
#pragma once

#include "engine/graph/model.h"

enum { TEST_MOST_VALUES = 16 };

typedef struct {
    td_model *model; /* prepared */
    size_t input_count, output_count;
    td_value *inputs[TEST_MOST_VALUES], *outputs[TEST_MOST_VALUES];
    td_tensor feeds[TEST_MOST_VALUES];
} test_expression;

enum { TEST_NO_SIZE = -1, TEST_EVERY_SIZE = -2 };

/* In each input, the first size that equals `open` is left for the run to give, under one symbol for all; or every
 * size is, each by itself. `finish`, unless NULL, may add to the graph and change the outputs. Free it either way. */
bool test_expression_build(test_expression *e, const char *text, td_dtype dtype, int open,
                           void (*finish)(test_expression *e), td_error *err);
void test_expression_free(test_expression *e);
