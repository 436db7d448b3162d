from uwkernels.ops.sebn.registration import fold_sebn, sebn

__all__ = ["fold_sebn", "sebn"]
