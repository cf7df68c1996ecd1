"""Ops and attributes that the recorded graphs do not reach, against TensorFlow, with fed inputs of open sizes."""

import numpy as np
import pytest

from tests.support import oracle

pytestmark = pytest.mark.full

random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


IMAGE, MATRIX, CUBE = floats(2, 7, 6, 4), floats(4, 5), floats(3, 4, 5)
SIGNED = np.int32([7, -7, 6, -1, 0, 2**31 - 1, -(2**31)])
TEXT = np.array(["Hello, Wörld É", "  a  b\tc ", "", "x,y,,z;w", "a1 b22\\$"], object)
LENGTHS = np.array(["".join(random.choice(list("abcé"), size)) for size in range(200)], object)
RAGGED = np.int64([0, 2, 2, 5, 6, 6])
SPARSE = np.int64([[0, 1], [0, 3], [3, 0]])
BOXES = np.sort(random.random((40, 2, 2), np.float32), 1).reshape(40, 4)


def table(tf, keys, values, fallback):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), fallback)


def sparse(tf, indices):
    return tf.SparseTensor(indices, [1, 2, 3], [5, 4])


def parts(tensor):
    return tensor.indices, tensor.values, tensor.dense_shape


def listed(tf, x):
    ops, shape = tf.raw_ops, {"element_shape": -1, "element_dtype": "float32"}
    items = ops.TensorListPushBack(input_handle=ops.TensorListFromTensor(tensor=x, element_shape=-1), tensor=x[0])
    rest, last = ops.TensorListPopBack(input_handle=items, **shape)
    spread = ops.TensorListScatterV2(tensor=x[:2], indices=[3, 1], element_shape=[5], num_elements=5)
    pieces = ops.TensorListSplit(tensor=x, element_shape=[-1, 5], lengths=tf.constant([1, 3], "int64"))
    return [
        last,
        ops.TensorListLength(input_handle=items),
        ops.TensorListGather(input_handle=rest, indices=[2, 0], **shape),
        ops.TensorListStack(input_handle=spread, **shape),
        *ops.TensorListConcatV2(input_handle=pieces, leading_dims=tf.zeros([0], "int64"), **shape),
    ]


def examples():
    def encode(**features):
        import tensorflow as tf

        kinds = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
        wrapped = {key: {kinds[type(items[0])]: {"value": items}} for key, items in features.items()}
        return tf.train.Example(features={"feature": wrapped}).SerializeToString()

    return np.array([encode(f=[1.5, 2.0], n=[-3, 2**40, 5], s=[b"a", b"bc"]), encode(n=[7], t=[b"z"]), b""], object)


def parsed(tf, x):
    io = tf.io
    features = {"f": io.FixedLenFeature([2], "float32", [8.0, 9.0]), "s": io.VarLenFeature("string")}
    features |= {"n": io.FixedLenSequenceFeature([], "int64", True, -1), "t": io.FixedLenFeature([], "string", "?")}
    many, one = io.parse_example(x, features), io.parse_single_example(x[0], features)
    return [[found["f"], found["n"], found["t"], parts(found["s"])] for found in (many, one)]


CASES = {
    "strided slices": (
        lambda tf, x: [x[1], x[:, -1], x[..., ::-2], x[None, 1:, ..., None, 2], x[2:0:-1, -9::-1], x[-1, ..., 1, -2]],
        CUBE,
    ),
    "backwards to the largest integer": (lambda tf, x: x[: 2**31 - 1 : -1], MATRIX),
    "fed slices": (
        lambda tf, x, i: [x[i], x[i:, :-i], x[..., i, None], tf.slice(x, [0, i, 1], [-1, 2, i])],
        CUBE,
        np.int32(1),
    ),
    "slice update": (
        lambda tf, x: tf.raw_ops.TensorStridedSliceUpdate(input=x, begin=[1], end=[4], strides=[2], value=x[:2]),
        MATRIX,
    ),
    "gathers": (
        lambda tf, x, i: [
            tf.gather(x, i, batch_dims=1),
            tf.gather(x, i, axis=2, batch_dims=1),
            tf.gather(x, i, axis=-1),
        ],
        CUBE,
        np.int32([[0, 3], [1, 1], [2, 0]]),
    ),
    "scatters": (
        lambda tf, x: [
            op(x, [[2], [0]], x[:2] * 2)
            for op in (tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_sub, tf.tensor_scatter_nd_max)
        ],
        MATRIX,
    ),
    "integer division": (
        lambda tf, x: [x // 2, x // -3, x % -3, tf.truncatediv(x, 3), tf.truncatemod(x, 3), tf.nn.relu(x)],
        SIGNED,
    ),
    "bits": (
        lambda tf, x: [
            tf.bitwise.left_shift(x, 3),
            tf.bitwise.right_shift(x, 2),
            tf.bitwise.right_shift(x, 40),
            ~x & 5,
            tf.bitcast(x, "uint32"),
        ],
        SIGNED,
    ),
    "guarded maths": (
        lambda tf, x: [
            tf.math.divide_no_nan(1.0, x),
            tf.math.xlogy(x, x),
            tf.math.xlog1py(x, x),
            tf.math.xdivy(x, x),
            tf.math.lgamma(x + 1),
            tf.atan2(x, [[1.0], [-1.0]]),
        ],
        np.float32([0, 1e-9, 2.5]),
    ),
    "reductions": (
        lambda tf, x: [
            tf.reduce_sum(x, [0, -1]),
            tf.reduce_max(x, []),
            tf.math.reduce_euclidean_norm(x, 1),
            tf.reduce_any(x > 1, 0),
            tf.reduce_logsumexp(x, 1),
            tf.argmax(x > 0, 2),
            tf.reduce_mean(tf.cast(x * 9, "int32"), 1),
        ],
        CUBE,
    ),
    "empty reductions": (
        lambda tf, x: [
            tf.reduce_sum(x, 0),
            tf.reduce_max(x, 0),
            tf.reduce_all(x > 0),
            tf.reduce_any(x > 0),
            tf.reduce_prod(x),
        ],
        floats(0, 2),
    ),
    "rearranging": (
        lambda tf, x: [
            tf.roll(x, [1, -7], [0, 2]),
            tf.reverse_sequence(x, [1, 0, 3, 2, 3], 0, 2),
            tf.split(x, [1, -1], 1),
            tf.unstack(x, 4, 1),
            tf.linalg.band_part(x, 1, -1),
            tf.pad(x, [[1, 2], [0, 0], [2, 0]], "SYMMETRIC"),
            tf.repeat(x, 2, 1),
        ],
        CUBE,
    ),
    "one-hot": (
        lambda tf, x: [tf.one_hot(x, 3), tf.one_hot(x, 4, 5, -1, axis=0), tf.sequence_mask(x)],
        np.int32([[0, -1], [3, 2]]),
    ),
    "products": (
        lambda tf, x, m: [
            tf.matmul(x, x, adjoint_b=True),
            tf.einsum("abc,bc->ac", x, m),
            tf.tensordot(x, m, [[2], [1]]),
            tf.matmul(m, m, transpose_a=True),
        ],
        CUBE,
        MATRIX,
    ),
    "searching": (
        lambda tf, x: [
            tf.searchsorted(tf.sort(x), x, "right"),
            tf.argsort(x),
            tf.raw_ops.Bucketize(input=x, boundaries=[-1, 0, 0.5]),
            tf.boolean_mask(x, x[:, 0] > 0),
            tf.math.top_k(x, 2),
        ],
        MATRIX,
    ),
    "searching long lists": (
        lambda tf, x, y: [
            tf.searchsorted(tf.sort(x), y, "left"),
            tf.searchsorted(tf.sort(tf.reshape(x, [4, -1])), tf.reshape(y, [4, -1]), "right"),
            tf.raw_ops.ListDiff(x=x, y=y),
            tf.raw_ops.ListDiff(x=x[:9], y=y[:0]),
        ],
        *np.random.default_rng(1).integers(-99999, 99999, (2, 100000)),
    ),
    "searching for what is not finite": (
        lambda tf, x: [tf.searchsorted([-1.0, 0.0, 0.0, 2.0], x, side) for side in ("left", "right")],
        np.float32([np.nan, np.inf, -np.inf, -0.0]),
    ),
    "ranges of floats": (lambda tf, x: [tf.range(0.0, x, 0.2), tf.range(x, -x, -0.1)], np.float32(0.6)),
    "infinite segments": (
        lambda tf, x: [tf.math.segment_max(x, [0, 2]), tf.math.segment_min(x, [0, 2])],
        np.float32([-np.inf, np.inf]),
    ),
    "unsigned subtraction": (lambda tf, x: tf.tensor_scatter_nd_sub(x, [[0]], x[1:]), np.uint8([9, 5])),
    "counting": (
        lambda tf, x: [tf.math.bincount(x, axis=-1), tf.math.bincount(x, maxlength=3, binary_output=True)],
        np.int32([[0, 3, 3], [1, 1, 0]]),
    ),
    "segments": (
        lambda tf, x: [
            tf.math.unsorted_segment_max(x, [2, -1, 2, 0], 4),
            tf.math.segment_min(x, [0, 0, 3, 3]),
            tf.sparse.segment_sqrt_n(x, [3, 1, 0], [0, 0, 2]),
            tf.sparse.segment_mean(x, [3, 1], [1, 1], num_segments=3),
        ],
        MATRIX,
    ),
    "sparse": (
        lambda tf, i: [
            parts(tf.sparse.fill_empty_rows(sparse(tf, i), 9)[0]),
            parts(tf.sparse.reshape(sparse(tf, i), [-1, 2, 5])),
            tf.sparse.to_dense(sparse(tf, i), 7),
            tf.nn.safe_embedding_lookup_sparse(MATRIX, sparse(tf, i)),
        ],
        SPARSE,
    ),
    "ragged": (
        lambda tf, x, s: [
            tf.RaggedTensor.from_row_splits(x, s, validate=False).to_tensor(-1.0, shape=shape)
            for shape in (None, [None, 2], [3, 4])
        ],
        floats(6),
        RAGGED,
    ),
    "lists": (listed, MATRIX),
    "convolutions": (
        lambda tf, x: [
            tf.nn.conv2d(x, floats(3, 2, 2, 6), 2, "SAME"),
            tf.nn.conv2d(x, floats(2, 2, 4, 3), 1, [[0, 0], [1, 2], [0, 1], [0, 0]]),
            tf.nn.depthwise_conv2d(x, floats(3, 3, 4, 2), [1] * 4, "SAME", dilations=[2, 2]),
            tf.nn.atrous_conv2d(x, floats(2, 2, 4, 3), 2, "VALID"),
        ],
        IMAGE,
    ),
    "dilation through blocks": (
        lambda tf, x: [
            tf.nn.atrous_conv2d(x, floats(3, 2, 4, 3), 3, "SAME"),
            tf.nn.convolution(x[:, 0], floats(2, 4, 3), padding="SAME", dilations=2),
            tf.nn.convolution(x[..., None, :], floats(2, 2, 1, 4, 3), dilations=[2, 3, 1]),
        ],
        IMAGE,
    ),
    "gelu": (lambda tf, x: [tf.nn.gelu(x), tf.nn.gelu(x, True), tf.nn.silu(x)], CUBE),
    "transposed convolutions": (
        lambda tf, x: [
            tf.nn.conv2d_transpose(x, floats(k, k, 3, 4), [tf.shape(x)[0], *size, 3], 2, padding)
            for k, size, padding in [(3, (14, 11), "SAME"), (1, (13, 12), "SAME"), (3, (16, 13), "VALID")]
        ],
        IMAGE,
    ),
    "resizing": (
        lambda tf, x: [
            op(x, size, *flags)
            for op in (tf.compat.v1.image.resize_bilinear, tf.compat.v1.image.resize_nearest_neighbor)
            for size in ([14, 4], [3, 15])
            for flags in [(False, None, False), (True, None, False), (False, None, True)]
        ],
        IMAGE,
    ),
    "nearest pixels": (
        lambda tf, x: [
            tf.compat.v1.image.resize_nearest_neighbor(x, [size, size], *flags)
            for size in (1, 2, 4, 7, 11, 23, 46)
            for flags in [(False, None, False), (True, None, False), (False, None, True)]
        ],
        np.arange(14 * 26, dtype=np.int32).reshape(1, 14, 26, 1),
    ),
    "batch norm": (
        lambda tf, x: [
            tf.compat.v1.nn.fused_batch_norm(
                x, *floats(3, 4), floats(4) ** 2, is_training=training, exponential_avg_factor=0.25
            )[: 3 if training else 1]
            for training in (False, True)
        ],
        IMAGE,
    ),
    "suppression": (
        lambda tf, b, s: [
            tf.image.non_max_suppression(b, s, 9, 0.2, -0.5),
            tf.raw_ops.NonMaxSuppressionV4(
                boxes=b,
                scores=s,
                max_output_size=40,
                iou_threshold=0.3,
                score_threshold=0.0,
                pad_to_max_output_size=True,
            ),
        ],
        BOXES,
        floats(40),
    ),
    "spectra": (
        lambda tf, x: [
            tf.abs(tf.signal.stft(x, 20, 8)),
            *(tf.abs(tf.complex(x * size, size)) for size in (0.0, 1e-30, 1e30)),
            tf.signal.irfft(tf.signal.rfft(x) * (1 + 2j)),
            tf.math.imag(tf.signal.ifft(tf.math.conj(tf.signal.fft(tf.complex(x, 1.0))))),
        ],
        floats(2, 60),
    ),
    "lstm block": (
        lambda tf, x: [
            tf.raw_ops.BlockLSTMV2(
                seq_len_max=2,
                x=x,
                cs_prev=x[0, :, :2],
                h_prev=x[1, :, :2],
                w=floats(7, 8),
                wci=floats(2),
                wcf=floats(2),
                wco=floats(2),
                b=floats(8),
                use_peephole=True,
            )[i]
            for i in (1, 6)
        ],
        CUBE,
    ),
    "checks": (
        lambda tf, x: [tf.ensure_shape(x, [4, None]), tf.debugging.check_numerics(x, "x"), tf.stop_gradient(x)],
        MATRIX,
    ),
    "case and length": (
        lambda tf, x: [
            tf.strings.lower(x),
            tf.strings.upper(x, "utf-8"),
            tf.strings.strip(x),
            tf.strings.length(x),
            tf.strings.length(x, "UTF8_CHAR"),
        ],
        TEXT,
    ),
    "patterns": (
        lambda tf, x: [
            tf.strings.regex_replace(x, r"(\w)(\d+)", r"\2$\\\1"),
            tf.strings.regex_replace(x, r"\W", "", False),
            tf.strings.regex_replace(x, r"\w+", r"<\0>"),
            tf.strings.regex_replace(x, "[[:punct:]]", ""),
            tf.strings.regex_full_match(x, "[a-z ,;]*"),
        ],
        TEXT,
    ),
    "splitting": (
        lambda tf, x: [
            tf.strings.split(x).to_tensor(),
            tf.strings.split(x, ",").to_tensor("-"),
            [parts(tf.compat.v1.strings.split(x, maxsplit=most)) for most in (0, 1, 3)],
            parts(tf.compat.v1.string_split(x, ",; ")),
            parts(tf.compat.v1.string_split(x, ",", skip_empty=False)),
        ],
        TEXT,
    ),
    "joining": (
        lambda tf, x: [
            tf.strings.join([x, "!", x], "/"),
            tf.strings.reduce_join(x, 0, True, "+"),
            tf.strings.reduce_join(x, [0, 1]),
            tf.strings.reduce_join(x),
            tf.strings.reduce_join(x[:0], [0, 1], separator="+"),
            x + x,
        ],
        TEXT[:4].reshape(2, 2),
    ),
    "n-grams": (
        lambda tf, x: [
            tf.strings.ngrams(tf.strings.split(x), *settings).to_tensor()
            for settings in [
                ([1, 2],),
                ([3], "+", ("<", ">")),
                ([2, 4], "", "_", 1),
                ([5], " ", None, None, True),
                ([5], " ", "_", 1, True),
            ]
        ],
        TEXT,
    ),
    "crosses": (
        lambda tf, i, x: [
            parts(
                tf.sparse.cross_hashed(
                    [x[:, None], tf.cast(sparse(tf, i), "int64"), tf.strings.split(x).to_sparse()], buckets
                )
            )
            for buckets in (0, 11)
        ],
        SPARSE,
        TEXT,
    ),
    "counting rows": (
        lambda tf, s, i: [
            tf.math.bincount(tf.RaggedTensor.from_row_splits([1, 1, 0, 4, 4, 2], s), axis=-1),
            tf.math.bincount(sparse(tf, i), axis=-1, minlength=6),
        ],
        RAGGED,
        SPARSE,
    ),
    "numbers as text": (
        lambda tf, x: [
            tf.as_string(x),
            tf.strings.to_number(tf.as_string(x)),
            tf.strings.to_number(tf.as_string(x), "int64"),
        ],
        SIGNED,
    ),
    "hashing": (lambda tf, x: tf.strings.to_hash_bucket_fast(x, 2**62), LENGTHS),
    "tables": (
        lambda tf, x, i: [
            table(tf, ["", "x,y,,z;w"], [4, 5], -1).lookup(x),
            table(tf, tf.constant([2, 6], "int64"), ["two", "six"], "?").lookup(i),
        ],
        TEXT,
        RAGGED,
    ),
    "examples": (parsed, examples),
}


@pytest.mark.parametrize("name", CASES)
def test_ops_match_tensorflow(daemon, name):
    from tests.support.tf_reference import Reference, tf, v1

    build, *values = CASES[name]
    feeds = {f"in{index}": value() if callable(value) else value for index, value in enumerate(values)}
    with tf.Graph().as_default() as graph:
        # The channels of an image are known, as they are in every real model.
        shapes = [[None] * 3 + [4] if value is IMAGE else [None] * value.ndim for value in feeds.values()]
        inputs = [
            v1.placeholder(value.dtype, shape, key) for (key, value), shape in zip(feeds.items(), shapes, strict=True)
        ]
        results = tf.nest.flatten(build(tf, *inputs))
        fetches = [tf.identity(result, f"out{index}").op.name for index, result in enumerate(results)]
        v1.tables_initializer("fill_tables")
    theirs = Reference(graph.as_graph_def())
    theirs.session.run("fill_tables")
    daemon.upload("ops", graph.as_graph_def())
    oracle.assert_outputs_close(daemon.infer("ops", feeds, fetches), theirs.run(feeds, fetches))


def test_a_constant_may_pack_its_strings(daemon):
    from tests.support.tf_reference import Reference, tf

    with tf.Graph().as_default() as graph:
        tf.constant(["", "", ""], name="y")
    packed = graph.as_graph_def()
    tensor = packed.node[0].attr["value"].tensor
    del tensor.string_val[:]
    tensor.tensor_content = b"\x01\x00\xc8\x01a" + "é".encode() * 100
    daemon.upload("packed", packed)
    oracle.assert_outputs_close(daemon.infer("packed", {}, ["y"]), Reference(packed).run({}, ["y"]))


def test_a_tf1_saved_model_with_partitions_a_vocabulary_and_a_string_variable(tmp_path, serve):
    from tests.support.tf_reference import Reference, tf, v1

    (tmp_path / "words.txt").write_bytes(b"".join(b"w%d\t%d\r\n" % (index, 299 - index) for index in range(300)))
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder("string", [None])
        source = tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), "string", 0, "int64", 1)
        ids = tf.lookup.StaticVocabularyTable(source, 10).lookup(words)
        rows = v1.get_variable("rows", [310, 4], partitioner=v1.fixed_size_partitioner(3), use_resource=False)
        names = v1.Variable([f"name {index}" for index in range(310)], use_resource=False)
        session.run(v1.global_variables_initializer())
        outputs = {"row": v1.nn.embedding_lookup(rows, ids), "name": tf.gather(names, ids)}
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"words": words}, outputs, v1.tables_initializer())
    (tmp_path / "words.txt").unlink()
    feeds = {"words": np.array(["w0", "w299", "w150", "other", ""], object)}
    oracle.assert_outputs_close(serve(tmp_path / "m").infer("m", feeds), Reference(tmp_path / "m").call(feeds))
