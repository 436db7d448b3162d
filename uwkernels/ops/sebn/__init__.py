from uwkernels.ops.sebn.functional import fold_sebn, sebn

__all__ = ["fold_sebn", "sebn"]
