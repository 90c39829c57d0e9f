"""Generates the package `fourfold.v1` from the repository's protos whenever the client is built."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

HEADER = '"""Generated from the protos. Do not edit."""\n'


class GenerateHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        if (root / "PKG-INFO").exists():
            return  # A source distribution has the generated code, and no protos.
        package = root / "src/fourfold/v1"
        shutil.rmtree(package, ignore_errors=True)
        files = run_protoc(root.parent.parent / "proto", root / "src")
        (package / "__init__.py").write_text(messages_module(files))
        (package / "services.py").write_text(services_module(files))


def run_protoc(protos: Path, out: Path) -> list[FileDescriptorProto]:
    sources = sorted(protos.glob("fourfold/v1/*.proto"))
    if not sources:
        raise FileNotFoundError(f"no protos in {protos}: build from a whole clone")
    with tempfile.TemporaryDirectory() as scratch:
        descriptors = Path(scratch, "descriptors")
        outputs = [f"--{kind}_out={out}" for kind in ("python", "grpc_python", "mypy", "mypy_grpc")]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{protos}", f"-o{descriptors}"]
        subprocess.run([*protoc, *outputs, *sources], check=True)
        return list(FileDescriptorSet.FromString(descriptors.read_bytes()).file)


def messages_module(files: list[FileDescriptorProto]) -> str:
    """Gathers every message and enum, so that users need not know which file has which."""
    return HEADER + "".join(f"from .{Path(file.name).stem}_pb2 import *\n" for file in files)


def services_module(files: list[FileDescriptorProto]) -> str:
    """Writes the clients' base classes, which have a typed attribute for each service."""
    services = [
        (f"{Path(file.name).stem}_pb2_grpc", service.name)
        for file in files
        for service in file.service
    ]
    lines = [HEADER, "from __future__ import annotations", "import typing"]
    lines += [f"from . import {module}" for module in sorted({module for module, _ in services})]
    for name, stub in (("Services", "Stub"), ("AsyncServices", "AsyncStub")):
        lines += [f"\nclass {name}:", "    def __init__(self, channel: typing.Any) -> None:"]
        lines += [
            f"        self.{service.removesuffix('Service').lower()}: {module}.{service}{stub}"
            f" = {module}.{service}Stub(channel)"
            for module, service in services
        ]
    return "\n".join(lines) + "\n"
