/* The field numbers of tf.Example: an Example has Features, which are a map from names to Features of one kind each. */
#pragma once

enum {
    TD_EXAMPLE_FEATURES = 1,
    TD_FEATURES_ENTRY = 1,
    TD_FEATURE_KEY = 1,
    TD_FEATURE_VALUE = 2,
    TD_FEATURE_LIST_ITEM = 1
};

typedef enum { TD_FEATURE_NONE, TD_FEATURE_BYTES, TD_FEATURE_FLOATS, TD_FEATURE_INTS } td_feature_kind;
