"""Real servers, and calls to them that owe nothing to the clients under test."""

import os
import shutil
import socket
import tempfile

import grpc
from google.protobuf import descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from processes import Process
from waiting import PATIENCE, until

# A sync to a busy disk can outlast an election.
QUICK_DIRECTORY = "/dev/shm" if os.path.isdir("/dev/shm") else None


class Port:
    """A free port that stays ours while its server is down. Bound but not listening, it refuses."""

    def __init__(self):
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"

    def close(self):
        self._socket.close()


class Server:
    def __init__(self, *flags):
        self._port = Port()
        self._directory = tempfile.mkdtemp(prefix="fourfold-scenario-", dir=QUICK_DIRECTORY)
        self._flags = flags
        self.address = self._port.address
        self.process = None
        self._channel = None

    def start(self, *flags):
        self.process = Process(
            os.environ["FOURFOLD_BIN"],
            "serve",
            f"--data-dir={self._directory}",
            f"--listen={self.address}",
            *self._flags,
            *flags,
        )
        self.process.until("the server", lambda: any(" ready " in it for it in self.process.log))
        self._channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])
        self._types = descriptor_pool.DescriptorPool(
            ProtoReflectionDescriptorDatabase(self._channel)
        )

    def restart(self):
        self._channel.close()
        assert self.process.stop() == 0
        self.process.kill()
        self.start()

    def freeze(self):
        self.process.freeze()

    def kill(self):
        """Ends it with SIGKILL. It can be started again."""
        self._channel.close()
        self.process.kill()

    def close(self):
        if self._channel:
            self._channel.close()
        if self.process:
            self.process.kill()
        self._port.close()
        shutil.rmtree(self._directory)

    def call(self, name, **fields):
        """Calls a method such as "Stream/Add". Both messages are in protobuf's JSON form."""
        family, method_name = name.split("/")
        service = self._types.FindServiceByName(f"fourfold.v1.{family}Service")
        method = service.methods_by_name[method_name]
        request = message_factory.GetMessageClass(method.input_type)()
        json_format.ParseDict(fields, request)
        send = self._channel.unary_unary(f"/{service.full_name}/{method_name}")
        payload = send(request.SerializeToString(), timeout=PATIENCE)
        reply = message_factory.GetMessageClass(method.output_type).FromString(payload)
        return json_format.MessageToDict(
            reply, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )

    def wait_for_quorum(self):
        until("a quorum", lambda: self.call("Cluster/GetCluster")["has_quorum"])
