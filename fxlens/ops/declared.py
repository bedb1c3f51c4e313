from fxlens.ops import FUNCTIONALISED, declaration_of, op_arguments, op_key, op_keys

__all__ = ["FUNCTIONALISED", "declaration_of", "op_arguments", "op_key", "op_keys"]
