import json

MODEL = """g (float[N, 2] x) => (float y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
    ["/block/norm/Abs"] a = Abs (x)
    ["/block/dense/MatMul"] b = MatMul (a, w)
    ["/block/Concat"] c = Concat <axis = 1> (x, b)
    ["/head/Neg"] y = Neg (c)
}"""


def test_a_module_lists_its_parts_in_order_with_the_values_between_them(run, save):
    lines = [" ".join(line.split()) for line in run("inspect", save(MODEL), "--module", "block").out.splitlines()]
    assert lines[:8] == [
        "norm",
        "from (input) x float32 [N, 2]",
        "dense, 6 MACs (100.0%)",
        "from norm a float32 [N, 2]",
        "Concat",
        "from dense b float32 [N, 3]",
        "from (input) x float32 [N, 2]",
        "to (outside) c float32 [N, 5]",
    ]


def test_a_slash_is_the_whole_model_and_json_has_the_same_parts(run, save):
    block, head = json.loads(run("inspect", save(MODEL), "--module", "/", "--dim", "N=4", "--json").out)["parts"]
    assert (block["name"], block["kind"], block["outputs"]) == ("block", "module", [])
    assert head["inputs"] == [{"from": "block", "name": "c", "type": "float32", "shape": [4, 5]}]
    assert head["outputs"] == [{"to": None, "name": "y", "type": "float32", "shape": [4, 5]}]
