"""scikit-learn, XGBoost and LightGBM models, fitted to seeded data and exported with the converters' defaults."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tests.support import zoo
from tests.support.client import Arrays

FEATURES, CATEGORIES = 12, 9
WORDS = ["Cat", "dog", "naïve", "the", "42", "runs", "a", "fast,", "slow."]


def numbers(random: np.random.Generator, batch: int = 1) -> Arrays:
    """The first column holds categories."""
    x = random.normal(size=(batch, FEATURES)).astype(np.float32)
    x[:, 0] = random.integers(0, CATEGORIES, batch)
    return {"x": x}


def gapped(random: np.random.Generator, batch: int = 1) -> Arrays:
    x = numbers(random, batch)["x"]
    return {"x": np.where(random.random(x.shape) < 0.1, np.nan, x)}


def doubles(random: np.random.Generator, batch: int = 1) -> Arrays:
    return {"x": random.normal(size=(batch, FEATURES))}


def categories(random: np.random.Generator, batch: int = 1) -> Arrays:
    return {"x": random.choice(WORDS, (batch, 3)).astype(object)}


def sentences(random: np.random.Generator, batch: int = 1) -> Arrays:
    return {"x": np.array([" ".join(random.choice(WORDS, random.integers(1, 15))) for _ in range(batch)], object)}


@dataclass(frozen=True)
class Step:
    kind: str  # a class, under sklearn unless it is XGBoost's or LightGBM's
    options: dict[str, Any]

    def make(self) -> Any:
        module, name = self.kind.rsplit(".", 1)
        module = module if module in ("xgboost", "lightgbm") else f"sklearn.{module}"
        return getattr(importlib.import_module(module), name)(**self.options)


def step(kind: str, **options: Any) -> Step:
    return Step(kind, options)


@dataclass(frozen=True)
class Pipeline:
    steps: list[Step]
    classes: int  # 0 for a regression
    sample: zoo.Sampler = numbers


SCALER, LOGISTIC = step("preprocessing.StandardScaler"), step("linear_model.LogisticRegression")
PIPELINES = {
    "logistic": Pipeline([step("impute.SimpleImputer"), SCALER, step("decomposition.PCA"), LOGISTIC], 3, gapped),
    "ridge": Pipeline([step("preprocessing.PolynomialFeatures"), step("linear_model.Ridge")], 0),
    "doubles": Pipeline([SCALER, step("linear_model.LinearRegression")], 0, doubles),
    "binned-sgd": Pipeline(
        [step("preprocessing.KBinsDiscretizer", encode="onehot-dense"), step("linear_model.SGDClassifier")], 2
    ),
    "linear-svr": Pipeline([step("preprocessing.Normalizer"), step("svm.LinearSVR")], 0),
    "svc": Pipeline([SCALER, step("svm.SVC", probability=True)], 4),
    "svr": Pipeline([step("feature_selection.SelectKBest", k=5), step("svm.SVR")], 0),
    "neighbours": Pipeline([step("preprocessing.MinMaxScaler"), step("neighbors.KNeighborsClassifier")], 3),
    "naive-bayes": Pipeline([step("preprocessing.RobustScaler"), step("naive_bayes.GaussianNB")], 3),
    "perceptron": Pipeline([SCALER, step("neural_network.MLPClassifier", max_iter=20)], 2),
    "k-means": Pipeline([step("cluster.KMeans", n_clusters=5)], 0),
    "mixture": Pipeline([step("mixture.GaussianMixture", n_components=3)], 0),
    "calibrated": Pipeline([step("calibration.CalibratedClassifierCV", method="isotonic")], 3),
    "decision-tree": Pipeline([step("tree.DecisionTreeRegressor")], 0),
    "random-forest": Pipeline([step("ensemble.RandomForestClassifier", n_estimators=101, min_samples_leaf=5)], 3),
    "extra-trees": Pipeline([step("ensemble.ExtraTreesClassifier", n_estimators=21)], 2),
    "gradient-boosting": Pipeline([step("ensemble.GradientBoostingClassifier", n_estimators=30)], 2),
    "ada-boost": Pipeline([step("ensemble.AdaBoostRegressor", n_estimators=9)], 0),
    "isolation-forest": Pipeline([step("ensemble.IsolationForest", n_estimators=5)], 0),
    "one-hot": Pipeline([step("preprocessing.OneHotEncoder"), LOGISTIC], 2, categories),
    "ordinal": Pipeline([step("preprocessing.OrdinalEncoder"), step("tree.DecisionTreeClassifier")], 3, categories),
    "tf-idf": Pipeline([step("feature_extraction.text.TfidfVectorizer", ngram_range=(1, 2)), LOGISTIC], 3, sentences),
    "xgboost": Pipeline([step("xgboost.XGBClassifier")], 2, gapped),
    "xgboost-classes": Pipeline([step("xgboost.XGBClassifier", n_estimators=30)], 4, gapped),
    "xgboost-poisson": Pipeline([step("xgboost.XGBRegressor", objective="count:poisson")], 0, gapped),
    "lightgbm": Pipeline([step("lightgbm.LGBMClassifier", verbose=-1)], 2, gapped),
    "lightgbm-classes": Pipeline([step("lightgbm.LGBMClassifier", n_estimators=30, verbose=-1)], 4, gapped),
    "lightgbm-categories": Pipeline([step("lightgbm.LGBMRegressor", categorical_column=[0], verbose=-1)], 0),
}


def targets(random: np.random.Generator, x: np.ndarray, classes: int) -> np.ndarray:
    """A noisy function of the features, cut into classes of equal size."""
    rows = np.nan_to_num((np.vectorize(len)(x) if x.dtype == object else x).astype(float)).reshape(len(x), -1)
    y = np.abs(np.sin(2 * rows).sum(1) + random.normal(0, 0.5, len(x)))
    return np.digitize(y, np.quantile(y, np.arange(1, classes) / classes)) if classes else y


def write(pipeline: Pipeline, target: Path) -> None:
    import onnxmltools
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.pipeline import make_pipeline

    random = np.random.default_rng(1)
    np.random.seed(0)
    x = pipeline.sample(random, 2000)["x"]
    y = targets(random, x, pipeline.classes)
    library = pipeline.steps[0].kind.split(".")[0]
    if library in ("xgboost", "lightgbm"):
        convert = getattr(onnxmltools, f"convert_{library}")
        fitted = pipeline.steps[0].make().fit(x, y)
        model = convert(fitted, initial_types=[("x", FloatTensorType([None, FEATURES]))])
    else:
        labels = np.array(WORDS)[y] if pipeline.classes == 3 else y
        fitted = make_pipeline(*(part.make() for part in pipeline.steps)).fit(x, labels)
        kind = skl2onnx.algebra.type_helper.guess_initial_types(x[:1], None)[0][1]
        model = skl2onnx.convert_sklearn(fitted, initial_types=[("x", kind)], target_opset={"": 18, "ai.onnx.ml": 3})
    for node in model.graph.node:
        if node.op_type == "StringNormalizer":  # ONNX Runtime's default locale is rarely installed
            node.attribute.append(onnx.helper.make_attribute("locale", "C.UTF-8"))
    onnx.save(model, target)


for name, chosen in PIPELINES.items():
    maker: Callable[[Path], None] = functools.partial(write, chosen)
    zoo.model(name, chosen.sample)(maker)
