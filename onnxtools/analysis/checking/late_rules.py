def sparing(op_type: str, complaint: str) -> frozenset[str]:
    return frozenset()
