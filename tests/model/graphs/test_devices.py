"""Starting on a GPU, as far as that can be tested without one."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from geoshot.model.errors import GpuError
from geoshot.model.graphs import devices
from geoshot.model.graphs.devices import choose_device, probe_graph, start_on_device
from geoshot.model.graphs.sessions import open_trunk

gpu_wheel = pytest.mark.skipif(
    "CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="ONNX Runtime is the CPU build"
)
no_driver = pytest.mark.skipif(devices._has_gpu(), reason="there is a GPU")
SITE_PACKAGES = Path(onnxruntime.__file__).parent.parent


def loaded_by(code):
    """The libraries that a new process without torch has mapped after `preload_dlls` and `code`, by name."""
    script = f"import ctypes, onnxruntime\nonnxruntime.preload_dlls()\n{code}\nprint(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", script], text=True)
    return {Path(path).name: Path(path) for path in re.findall(r"/.*\.so.*", maps)}


@gpu_wheel
def test_all_that_the_cuda_provider_links_to_comes_in_wheels_but_the_driver():
    provider = SITE_PACKAGES / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
    linked = subprocess.check_output(["ldd", provider], text=True)
    # A CUDA toolkit on this machine must not make up for a missing wheel.
    needed = set(re.findall(r"^\s(lib(?:cu|nv)\S+) =>", linked, re.M)) | set(re.findall(r"(\S+) => not found", linked))
    from_wheels = {name for name, path in loaded_by("").items() if path.is_relative_to(SITE_PACKAGES.resolve())}
    assert needed - from_wheels == {"libcuda.so.1"}
    assert "libcudnn.so.9" in from_wheels  # The provider opens it only at the first convolution.


@gpu_wheel
def test_nvrtc_finds_its_builtins_and_compiles_for_an_h100():
    """cuDNN compiles kernels there, and `preload_dlls` does not load the builtins."""
    loaded = loaded_by("""
nvrtc = ctypes.CDLL("libnvrtc.so.13")
program = ctypes.c_void_p()
assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), b"__global__ void kernel() {}", None, 0, None, None) == 0
assert nvrtc.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"-arch=sm_90")) == 0
""")
    [builtins] = [path for name, path in loaded.items() if name.startswith("libnvrtc-builtins")]
    assert builtins.is_relative_to(SITE_PACKAGES.resolve())


def test_the_probe_convolves_and_multiplies():
    pixels = np.zeros((1, 224, 224, 3), np.uint8)
    pixels[0, :2, 0] = 1
    [activations] = open_trunk(probe_graph(), "cpu", 1).run(None, {"pixels": pixels})
    assert activations[0, 0, 0, 0] == (2 * 3) ** 2


def test_cuda_is_chosen_only_where_there_is_a_gpu_and_its_absence_is_no_warning(caplog):
    assert choose_device("auto") == ("cuda" if torch.cuda.is_available() else "cpu")
    assert not caplog.records


@gpu_wheel
@no_driver
def test_a_gpu_that_fails_the_probe_is_reported_with_the_real_error(monkeypatch, caplog):
    monkeypatch.setattr(devices, "_has_gpu", lambda: True)
    cause = "libcuda.so.1: cannot open shared object file"
    assert choose_device("auto") == "cpu"
    assert cause in caplog.text
    with pytest.raises(GpuError, match=cause):
        choose_device("cuda")


def test_a_network_that_fails_on_the_gpu_starts_on_the_cpu_only_with_auto(failing_gpu):
    def start(device):
        return open_trunk(probe_graph(), device, 1)

    assert start_on_device("auto", start).get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(GpuError):
        start_on_device("cuda", start)


@gpu_wheel
def test_a_full_gpu_is_not_hidden_by_onnx_runtimes_own_fallback(monkeypatch):
    create = onnxruntime.InferenceSession._create_inference_session

    def create_on_a_full_gpu(session, providers, *rest):
        if providers != ["CPUExecutionProvider"]:
            raise RuntimeError("CUDA failure 2: out of memory")
        create(session, providers, *rest)

    monkeypatch.setattr(onnxruntime.InferenceSession, "_create_inference_session", create_on_a_full_gpu)
    with pytest.raises(GpuError, match="out of memory"):
        open_trunk(probe_graph(), "cuda", 1)
