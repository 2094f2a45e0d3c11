"""`tvm.tir.tensor_intrin.cuda`: TVM's names for the patterns of the tensor cores.

Ours take any scope and any strides, so several of its intrinsics are one pattern.
"""

from einloom import ir

WMMA_FILL_16x16x16_F32_INTRIN = "mma_fill"
WMMA_SYNC_16x16x16_f16f16f32_INTRIN = WMMA_SYNC_16x16x16_f16f16f32_TRANS_INTRIN = "mma_float16"
WMMA_LOAD_16x16x16_F16_A_INTRIN = WMMA_LOAD_16x16x16_F16_A_DYN_INTRIN = "mma_load_float16"
WMMA_LOAD_16x16x16_F16_B_INTRIN = WMMA_LOAD_16x16x16_F16_B_DYN_INTRIN = "mma_load_columns_float16"
WMMA_LOAD_16x16x16_F16_A_TRANS_INTRIN = WMMA_LOAD_16x16x16_F16_B_INTRIN
WMMA_LOAD_16x16x16_F16_A_TRANS_DYN_INTRIN = WMMA_LOAD_16x16x16_F16_B_INTRIN
WMMA_LOAD_16x16x16_F16_B_TRANS_INTRIN = WMMA_LOAD_16x16x16_F16_A_INTRIN
WMMA_LOAD_16x16x16_F16_B_TRANS_DYN_INTRIN = WMMA_LOAD_16x16x16_F16_A_INTRIN
WMMA_STORE_16x16x16_F32_GLOBAL_INTRIN = WMMA_STORE_16x16x16_F32_SHARED_INTRIN = "mma_store"
WMMA_STORE_16x16x16_F32_SHARED_DYN_INTRIN = "mma_store"


def get_wmma_intrin_group(
    load_scope: str, store_scope: str, in_dtype: str, out_dtype: str, trans_b: bool
) -> dict[str, str]:
    if in_dtype not in ("float16", "bfloat16") or out_dtype != "float32":
        raise ir.ArgumentError(
            f"tensor cores sum float16 or bfloat16 in float32 here, not {in_dtype} in {out_dtype}"
        )
    return {
        "init": "mma_fill",
        "load_a": f"mma_load_{in_dtype}",
        "load_b": f"mma_load_{in_dtype}" if trans_b else f"mma_load_columns_{in_dtype}",
        "compute": f"mma_{in_dtype}",
        "store": "mma_store",
    }
