"""Two models whose last node is uncounted: after an unknown operator, and after a length that values decide."""

_MODEL = """
<ir_version: 10, opset_import: ["" : 21, "com.vendor" : 1]>
g (float[6, 4] x, bool[6] keep, float[4, 4] w) => (float[?, 4] y) {{
    ["/front/a/MatMul"] a = MatMul (x, w)
    ["/front/b/MatMul"] b = MatMul (a, w)
    ["/back/Pick"] picked = {}
    ["/back/Gemm"] y = Gemm (picked, w)
}}"""
UNKNOWN = _MODEL.format("com.vendor.Pick (b)")
BY_VALUES = _MODEL.format("Compress <axis = 0> (b, keep)")
