"""Finding an execution provider for a session. It runs in the child: see `child.py` for what it may import.

A provider is built into onnxruntime, or it is a plugin: a package of its own, whose library is registered on use.
"""

from __future__ import annotations

import functools
import importlib
import platform
import re
from typing import Any, NamedTuple

CPU = "CPUExecutionProvider"

_QNN = "QNNExecutionProvider"
_SNAPDRAGON_8_GEN_3 = {"soc_model": "57", "htp_arch": "75"}
"""The chip that QNN emulates unless told otherwise. Without one, it compiles nothing."""
_ALIASES = {"directml": "dml", "trt": "tensorrt"}
_PACKAGES = {
    "cann": "onnxruntime-cann",
    "cuda": "onnxruntime-gpu",
    "dml": "onnxruntime-directml",
    "openvino": "onnxruntime-openvino",
    "qnn": "onnxruntime-qnn",
    "tensorrt": "onnxruntime-gpu",
    "webgpu": "onnxruntime-webgpu",
}
_SYSTEMS = {"coreml": "macOS and iOS", "nnapi": "Android"}


class Provider(NamedTuple):
    """An execution provider that the target has, with the options that it will get."""

    name: str
    options: dict[str, str]
    plugin: str | None = None
    """The module of its package."""
    emulated: bool = False


ON_CPU = Provider(CPU, {})


def runtime_version() -> str:
    """It is here since this module loads without numpy, so that a Python which has neither says what it lacks."""
    import onnxruntime

    return str(onnxruntime.__version__)


def short_name(name: str) -> str:
    """The same for every way to type a provider: "cuda" for "CUDA", "cuda-ep" and "CUDAExecutionProvider"."""
    short = re.sub(r"(executionprovider|ep)$", "", re.sub(r"[\s_-]", "", name.lower()))
    return _ALIASES.get(short, short)


def find(name: str, options: dict[str, str], install_command: str | None) -> Provider:
    """Raises an error that tells how to get the provider, with `install_command` if packages can be added."""
    import onnxruntime

    wanted = short_name(name)
    plugins = _plugins(wanted)
    installed = list(dict.fromkeys([*onnxruntime.get_available_providers(), *plugins]))
    full_name = next((each for each in installed if short_name(each) == wanted), None)
    if full_name is None:
        absent = f"onnxruntime {onnxruntime.__version__} has no provider {name!r}. Installed are {', '.join(installed)}"
        raise LookupError(f"{absent}{_remedy(wanted, install_command)}")
    provider = Provider(full_name, options, plugins.get(full_name))
    if provider.plugin:
        _devices(provider.plugin, full_name)
    return _with_qnn_defaults(provider) if full_name == _QNN else provider


def select(provider: Provider, settings: Any) -> dict[str, Any]:
    """Make a session with these settings use the provider. Returns the keywords that `InferenceSession` needs."""
    if provider.name == CPU:
        return {"providers": [CPU], "provider_options": [provider.options]}
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if provider.plugin:
        settings.add_provider_for_devices(_devices(provider.plugin, provider.name)[:1], provider.options)
        return {"enable_fallback": False}
    return {"providers": [provider.name, CPU], "provider_options": [provider.options, {}], "enable_fallback": False}


def _plugins(wanted: str) -> dict[str, str]:
    """The module of each installed plugin provider, by the provider's name."""
    import pkgutil

    found = {}
    for module in pkgutil.iter_modules():
        if module.name.startswith("onnxruntime_ep_") or module.name in ("onnxruntime_qnn", f"onnxruntime_{wanted}"):
            try:
                found.update(dict.fromkeys(importlib.import_module(module.name).get_ep_names(), module.name))
            except (ImportError, OSError, AttributeError) as error:
                if module.name.endswith(f"_{wanted}"):
                    raise LookupError(f"{module.name} is installed, but is no working plugin: {error}") from error
    return found


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _devices(plugin: str, name: str) -> list[Any]:
    """Registers the plugin. The devices that it can use, an NPU ahead of a GPU, and that ahead of the CPU."""
    import onnxruntime

    if not hasattr(onnxruntime, "register_execution_provider_library"):
        raise LookupError(f"onnxruntime {onnxruntime.__version__} is too old for the plugin {plugin}. Upgrade it")
    onnxruntime.register_execution_provider_library(name, importlib.import_module(plugin).get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == name]
    if not devices:
        raise LookupError(f"{name} is installed, but finds no device on this machine. Check its drivers")
    return sorted(devices, key=lambda device: -int(device.device.type))


def _with_qnn_defaults(provider: Provider) -> Provider:
    """Its NPU backend, which emulates on a machine that is no Snapdragon."""
    options = dict(provider.options)
    if not options.keys() & {"backend_path", "backend_type"}:
        if provider.plugin:
            options["backend_path"] = importlib.import_module(provider.plugin).get_qnn_htp_path()
        else:
            options["backend_type"] = "htp"
    emulated = platform.machine().lower() not in ("arm64", "aarch64")
    if emulated and not options.keys() & _SNAPDRAGON_8_GEN_3.keys():
        options.update(_SNAPDRAGON_8_GEN_3)
    return provider._replace(options=options, emulated=emulated)


def _remedy(wanted: str, install_command: str | None) -> str:
    if wanted in _SYSTEMS:
        return f". It runs only on {_SYSTEMS[wanted]}"
    if wanted not in _PACKAGES:
        return ""
    if install_command is None:
        return f". Run `pip install {_PACKAGES[wanted]}` in an environment with that release, and name it with --python"
    instead = "" if wanted == "qnn" else ", in place of the package onnxruntime"
    return f". Run `{install_command} {_PACKAGES[wanted]}`{instead}"
