"""Models of the zoo after ONNX Runtime's quantisers, in each of their formats."""

from pathlib import Path

from tests.support import zoo
from tests.support.zoo.images import image
from tests.support.zoo.text import sentences


def quantize_static(source: str, target: Path, form: str) -> None:
    """Unsigned activations and signed weights: what ONNX Runtime runs fastest.

    The weights have 7 bits, or ONNX Runtime's own answer would be wrong on a CPU without VNNI.
    """
    from onnxruntime import quantization

    samples = (zoo.feeds(source, seed) for seed in range(1, 5))

    class Samples(quantization.CalibrationDataReader):
        def get_next(self) -> object:
            return next(samples, None)

    quantization.quantize_static(
        zoo.path(source),
        target,
        Samples(),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=form == "QDQ",
        reduce_range=True,
    )


@zoo.model("resnet50-qdq", image)
def resnet50_qdq(target: Path) -> None:
    quantize_static("resnet50", target, "QDQ")


@zoo.model("mobilenetv2-qdq", image)
def mobilenetv2_qdq(target: Path) -> None:
    quantize_static("mobilenetv2", target, "QDQ")


@zoo.model("resnet18-qoperator", image)
def resnet18_qoperator(target: Path) -> None:
    quantize_static("resnet18", target, "QOperator")


@zoo.model("minilm-int8", sentences)
def minilm_int8(target: Path) -> None:
    zoo.download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", target)


@zoo.model("minilm-int4", sentences)
def minilm_int4(target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(zoo.path("minilm")), block_size=32, is_symmetric=True)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))
