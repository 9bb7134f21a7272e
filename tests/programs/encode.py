"""Runs a sentence encoder on ONNX Runtime."""

import sys

import numpy
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
tokens = numpy.ones((32, 256), dtype=numpy.int64)
session.run(None, {each.name: tokens for each in session.get_inputs()})
