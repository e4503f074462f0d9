"""The MACs of one operator call: by its rule, 0 for an operator that has none to count, or unknown."""

from onnxtools.analysis.costs import attention, convolutions, products, recurrent
from onnxtools.analysis.costs.operands import RULES, Call, macs_of, microsoft
from onnxtools.shapes.results import NodeShapes
from onnxtools.symbolic.formulas import Size

FAMILIES = (convolutions, products, recurrent, attention)

# Listed by name, so that an operator from a later release is reported as unknown and not taken for 0.
_WITHOUT_MACS = {
    "": """
        Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization Bernoulli
        BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast CastLike Ceil Celu CenterCropPad
        Clip Col2Im Compress Concat ConcatFromSequence Constant ConstantOfShape Cos Cosh CumProd CumSum DFT DepthToSpace
        DequantizeLinear DequantizePacked Det Div Dropout DynamicQuantizeLinear Elu Equal Erf Exp Expand Expm1 EyeLike
        Flatten Floor Gather GatherElements GatherND GeGLU Gelu GlobalAveragePool GlobalLpPool GlobalMaxPool Greater
        GreaterOrEqual GridSample GroupNormalization HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity If
        ImageDecoder InstanceNormalization IsInf IsNaN LRN LayerNormalization LeakyRelu Less LessOrEqual Log Log1p
        LogCumSumExp LogSoftmax Loop LpNormalization LpPool Max MaxPool MaxRoiPool MaxUnpool Mean
        MeanVarianceNormalization MelWeightMatrix Min Mish Mod Mul Multinomial Neg NegativeLogLikelihoodLoss
        NonMaxSuppression NonZero Not OneHot Optional OptionalGetElement OptionalHasElement Or PRelu Pack Pad Pow
        QuantizeLinear RMSNormalization RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range Reciprocal
        ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
        ReduceSumSquare RegexFullMatch Relu Reshape Resize ReverseSequence RoiAlign RotaryEmbedding Round STFT Scan
        Scatter ScatterElements ScatterND Selu SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert
        SequenceLength SequenceMap Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss
        Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt Squeeze StringConcat StringNormalizer StringSplit Sub
        Sum SwiGLU Swish Tan Tanh TensorScatter TfIdfVectorizer ThresholdedRelu Tile TopK Transpose Trilu Unique Unpack
        Unsqueeze Upsample Where Xor
        Affine ConstantFill Crop DynamicSlice GivenTensorFill ImageScaler MemcpyFromHost MemcpyToHost ParametricSoftplus
        Scale ScaledTanh SimplifiedLayerNormalization EfficientNMS_TRT MultilevelCropAndResize_TRT PyramidROIAlign_TRT
    """,
    "ai.onnx.ml": """
        ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer FeatureVectorizer Imputer LabelEncoder
        Normalizer OneHotEncoder Scaler TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap
    """,
    "ai.onnx.preview.training": "Adagrad Adam Momentum",
    "com.microsoft": """
        BeamSearch BiasAdd BiasDropout BiasGelu BiasSoftmax BiasSplitGelu BifurcationDetector BitmaskBiasDropout
        BitmaskDropout BranchwiseRMSNorm ComplexMul ComplexMulConj ConvStateReplay CropAndResize DequantizeBFP
        DequantizeLinear DequantizeWithOrder DynamicTimeWarping EmbedLayerNormalization ExpandDims FastGelu GatedAdd
        GatedRMSNorm GatherBlockQuantized GatherND GatherPacked Gelu GemmaRotaryEmbedding GreedySearch GridSample
        GroupNorm Inverse Irfft IsAllFinite LinearAttentionGate MRotaryEmbedding MaxpoolWithMask MoEGroupRouter
        MulInteger MurmurHash3 NGramHashMapping NGramRepeatBlock NhwcMaxPool Pad QEmbedLayerNormalization QLinearAdd
        QLinearAveragePool QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearReduceMean
        QLinearSigmoid QLinearSoftmax QLinearWhere QOrderedGelu QOrderedLayerNormalization QuantizeBFP QuantizeLinear
        QuantizeWithOrder QuickGelu RMSNormRotary Range ReduceSumInteger RelativePositionBias RemovePadding
        RestorePadding Rfft RotaryEmbedding Sampling ScaledSiLU SkipGroupNorm SkipLayerNormalization
        SkipSimplifiedLayerNormalization SwiGLU Tokenizer TorchEmbedding Trilu UnfoldTensor Unique
        VarlenNGramHashMapping WhisperBeamSearch
    """,
    "com.microsoft.nchwc": "AveragePool GlobalAveragePool GlobalMaxPool MaxPool ReorderInput ReorderOutput Upsample",
    "com.ms.internal.nhwc": """
        AveragePool BatchNormalization DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample
        InstanceNormalization LRN LpPool MaxPool MaxUnpool QLinearAveragePool Resize SpaceToDepth
    """,
}
WITHOUT_MACS = frozenset(
    f"{domain}.{name}" if domain else name for domain, names in _WITHOUT_MACS.items() for name in names.split()
)


@macs_of(*microsoft("EPContext", "Snpe"))
def compiled_network(call: Call) -> Size:
    raise call.uncountable("it runs a network that was compiled for a device")


def own_macs(shapes: NodeShapes) -> Size | None:
    """The MACs of a node without its subgraphs, or None for an unknown operator that is too simple to have any.

    Raises `UncountableError`.
    """
    node = shapes.node
    operator = node.operator
    if operator in WITHOUT_MACS:
        return 0
    call = Call(shapes)
    if rule := RULES.get(operator):
        macs = rule(call)
        if isinstance(macs, int) and macs < 0:
            raise call.uncountable("its shapes are invalid")
        return macs
    if sum(map(bool, node.inputs)) > 1 or any(attribute.tensors for attribute in node.attributes.values()):
        raise call.uncountable("the operator is unknown")
    return None
