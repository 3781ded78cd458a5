import onnxruntime
import torch


def assert_same_in_onnx(module, path, **inputs):
    with torch.no_grad():
        expected = module(*map(torch.from_numpy, inputs.values()))
    outputs = onnxruntime.InferenceSession(path).run(None, inputs)
    exported = tuple(map(torch.from_numpy, outputs))
    torch.testing.assert_close(exported, expected, atol=1e-4, rtol=1e-4)
