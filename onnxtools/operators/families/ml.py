"""The classical machine-learning operators of ai.onnx.ml."""

from onnxtools.dtypes import DType
from onnxtools.model import Tensor
from onnxtools.operators.call import Call, Unknown
from onnxtools.operators.facts import Extent, Fact
from onnxtools.operators.registry import FLOAT, INT64, ML, STRING, Outputs, rule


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
    return None if shape is None else 1 if len(shape) < 2 else shape[0]


def _encoded_type(call: Call) -> DType | None:
    values = call.node.get("values_tensor")
    if isinstance(values, Tensor):
        return values.dtype
    for name, dtype in (("values_strings", STRING), ("values_int64s", INT64), ("values_floats", FLOAT)):
        if name in call.node.attributes:
            return dtype
    return {STRING: INT64, INT64: STRING, None: None}.get(call.dtype(0))


@rule("Binarizer Imputer", ML)
@rule("Normalizer Scaler", ML, types=FLOAT)
@rule("CategoryMapper LabelEncoder", ML, types=_encoded_type)
def per_element(call: Call) -> Outputs:
    return call.shape(0)


@rule("OneHotEncoder", ML, types=FLOAT)
def one_hot_encoder(call: Call) -> Outputs:
    return (*call.shape(0), _count(call, "cats_int64s", "cats_strings"))


@rule("ArrayFeatureExtractor", ML)
def array_feature_extractor(call: Call) -> Outputs:
    return (*(call.shape(0)[:-1] or (1,)), call.fact(1).size)


@rule("FeatureVectorizer", ML, types=FLOAT)
def feature_vectorizer(call: Call) -> Outputs:
    return _rows(call), sum(call.integers("inputdimensions"))


def _map_value_type(call: Call) -> DType | None:
    element = call.fact(0).element if call.has(0) else None
    return None if element is None else element.dtype


@rule("DictVectorizer", ML, types=_map_value_type)
def dict_vectorizer(call: Call) -> Outputs:
    return 1, _count(call, "string_vocabulary", "int64_vocabulary")


@rule("CastMap", ML, types=lambda call: {b"TO_STRING": STRING, b"TO_INT64": INT64}.get(call.node.get("cast_to"), FLOAT))
def cast_map(call: Call) -> Outputs:
    return 1, call.integer("max_map", 1) if call.text("map_form", "DENSE") == "SPARSE" else None


@rule("LinearClassifier", ML, types=(_label_type, FLOAT))
def linear_classifier(call: Call) -> Outputs:
    # One set of coefficients for two classes still gives a score for each.
    scores = _count(call, "intercepts")
    return [(_rows(call),), (_rows(call), 2 if scores == 1 and _classes(call) == 2 else scores or None)]


@rule("TreeEnsembleClassifier", ML, types=(_label_type, FLOAT))
def tree_classifier(call: Call) -> Outputs:
    return [(_rows(call),), (_rows(call), _classes(call))]


@rule("SVMClassifier", ML, types=(_label_type, FLOAT))
def svm_classifier(call: Call) -> Outputs:
    classes = _classes(call)
    # Without probabilities, support vectors give a score for each pair of classes.
    pairwise = classes > 2 and _count(call, "vectors_per_class") and not _count(call, "prob_a")
    return [(_rows(call),), (_rows(call), classes * (classes - 1) // 2 if pairwise else classes)]


@rule("LinearRegressor SVMRegressor TreeEnsembleRegressor", ML, types=FLOAT)
@rule("TreeEnsemble", ML)
def regressor(call: Call) -> Outputs:
    return _rows(call), call.integer("targets" if call.node.op_type == "LinearRegressor" else "n_targets", 1)


@rule("ZipMap", ML)
def zip_map(call: Call) -> Outputs:
    call.lose("its output is a list of maps, which has no shape")
    return Fact(kind="sequence", element=Fact(_label_type(call), kind="map", element=Fact(FLOAT)))


@rule("TfIdfVectorizer", types=FLOAT)
def tf_idf(call: Call) -> Outputs:
    indexes = call.integers("ngram_indexes")
    if not indexes:
        raise Unknown("it has no n-grams")
    return (*call.shape(0)[:-1], max(indexes) + 1)


@rule("StringNormalizer")
def string_normalizer(call: Call) -> Outputs:
    call.lose("its output's size depends on which words it drops")
    shape = call.shape(0)
    return (*shape[:-1], None if _count(call, "stopwords") else shape[-1])
