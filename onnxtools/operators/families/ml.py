"""The classical machine-learning operators of ai.onnx.ml."""

from onnxtools.dtypes import DType
from onnxtools.model import Tensor
from onnxtools.operators.call import Call, OutputShapes, Unknown
from onnxtools.operators.facts import Extent, Fact
from onnxtools.operators.registry import FLOAT, INT64, ML, STRING, define, keeps_shape
from onnxtools.symbolic.formulas import Size


def _count(call: Call, *attributes: str) -> int:
    """The length of the first of the lists that the node has."""
    lists = (call.node.get(name) for name in attributes)
    return next((len(each) for each in lists if isinstance(each, tuple) and each), 0)


def _label_type(call: Call) -> DType:
    return STRING if _count(call, "classlabels_strings") else INT64


def _classes(call: Call) -> int:
    return _count(call, "classlabels_strings", "classlabels_ints", "classlabels_int64s")


def _rows(call: Call) -> Extent:
    """A vector is one sample."""
    shape = call.fact(0).shape
    if shape is None:
        return None
    return 1 if len(shape) < 2 else shape[0]


def _encoded_type(call: Call) -> DType | None:
    values = call.node.get("values_tensor")
    if isinstance(values, Tensor):
        return values.dtype
    for name, dtype in (("values_strings", STRING), ("values_int64s", INT64), ("values_floats", FLOAT)):
        if name in call.node.attributes:
            return dtype
    return {STRING: INT64, INT64: STRING, None: None}.get(call.dtype(0))


define("Binarizer Imputer", ML)(keeps_shape)
define("Normalizer Scaler", ML, types=FLOAT)(keeps_shape)
define("CategoryMapper LabelEncoder", ML, types=_encoded_type)(keeps_shape)


@define("OneHotEncoder", ML, types=FLOAT)
def one_hot_encoder(call: Call) -> OutputShapes:
    return (*call.shape(0), _count(call, "cats_int64s", "cats_strings"))


@define("ArrayFeatureExtractor", ML)
def array_feature_extractor(call: Call) -> OutputShapes:
    return (*(call.shape(0)[:-1] or (1,)), call.fact(1).size)


@define("FeatureVectorizer", ML, types=FLOAT)
def feature_vectorizer(call: Call) -> OutputShapes:
    return _rows(call), sum(call.integers("inputdimensions"))


def _map_value_type(call: Call) -> DType | None:
    element = call.fact(0).element if call.has(0) else None
    return None if element is None else element.dtype


@define("DictVectorizer", ML, types=_map_value_type)
def dict_vectorizer(call: Call) -> OutputShapes:
    return 1, _count(call, "string_vocabulary", "int64_vocabulary")


@define(
    "CastMap", ML, types=lambda call: {b"TO_STRING": STRING, b"TO_INT64": INT64}.get(call.node.get("cast_to"), FLOAT)
)
def cast_map(call: Call) -> OutputShapes:
    return 1, call.integer("max_map", 1) if call.text("map_form", "DENSE") == "SPARSE" else None


def _linear_macs(call: Call) -> Size:
    return call[0].rows * (_count(call, "coefficients") + _count(call, "support_vectors"))


@define("LinearClassifier", ML, types=(_label_type, FLOAT), macs=_linear_macs)
def linear_classifier(call: Call) -> OutputShapes:
    # One set of coefficients for two classes still gives a score for each.
    scores = _count(call, "intercepts")
    return [(_rows(call),), (_rows(call), 2 if scores == 1 and _classes(call) == 2 else scores or None)]


@define("TreeEnsembleClassifier", ML, types=(_label_type, FLOAT))
def tree_classifier(call: Call) -> OutputShapes:
    return [(_rows(call),), (_rows(call), _classes(call))]


@define("SVMClassifier", ML, types=(_label_type, FLOAT), macs=_linear_macs)
def svm_classifier(call: Call) -> OutputShapes:
    classes = _classes(call)
    # Without probabilities, support vectors give a score for each pair of classes.
    pairwise = classes > 2 and _count(call, "vectors_per_class") and not _count(call, "prob_a")
    return [(_rows(call),), (_rows(call), classes * (classes - 1) // 2 if pairwise else classes)]


@define("LinearRegressor SVMRegressor", ML, types=FLOAT, macs=_linear_macs)
@define("TreeEnsembleRegressor", ML, types=FLOAT)
@define("TreeEnsemble", ML)
def regressor(call: Call) -> OutputShapes:
    return _rows(call), call.integer("targets" if call.node.op_type == "LinearRegressor" else "n_targets", 1)


@define("ZipMap", ML)
def zip_map(call: Call) -> OutputShapes:
    call.lose("its output is a list of maps, which has no shape")
    return Fact(kind="sequence", element=Fact(_label_type(call), kind="map", element=Fact(FLOAT)))


@define("TfIdfVectorizer", types=FLOAT)
def tf_idf(call: Call) -> OutputShapes:
    indexes = call.integers("ngram_indexes")
    if not indexes:
        raise Unknown("it has no n-grams")
    return (*call.shape(0)[:-1], max(indexes) + 1)


@define("StringNormalizer")
def string_normalizer(call: Call) -> OutputShapes:
    call.lose("its output's size depends on which words it drops")
    shape = call.shape(0)
    return (*shape[:-1], None if _count(call, "stopwords") else shape[-1])
