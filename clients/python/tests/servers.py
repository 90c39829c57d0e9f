"""The real server as a child process, and a scripted one for failures that it has on no cue."""

import contextlib
import os
import queue
import re
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.rpc import error_details_pb2, status_pb2
from helpers import PATIENCE

from fourfold import v1


class Server:
    def __init__(self, directory, *flags):
        self._command = [os.environ["FOURFOLD_BIN"], "serve", "--data-dir", directory, *flags]
        self.address = "127.0.0.1:0"
        self.start()

    def start(self):
        command = [*self._command, "--listen", self.address]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        log = []
        for line in self._process.stderr:
            log.append(line)
            if ready := re.search(r" ready .*grpc=(\S+)", line):
                self.address = ready[1]
                # A full pipe would stall the server.
                threading.Thread(target=self._process.stderr.read, daemon=True).start()
                return
        raise RuntimeError(f"the server did not start: {''.join(log)}")

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)


class ScriptedServer:
    """Records the requests of one method, and has `answer(request, context)` reply."""

    def __init__(self, service, method, answer):
        self.requests = []
        module = getattr(v1, f"{service.lower()}_pb2")
        described = module.DESCRIPTOR.services_by_name[f"{service}Service"]
        request_type = getattr(v1, described.methods_by_name[method].input_type.name)

        def handle(payload, context):
            self.requests.append(request := request_type.FromString(payload))
            reply = answer(request, context)
            return reply.SerializeToString() if reply else b""

        methods = {method: grpc.unary_unary_rpc_method_handler(handle)}
        handler = grpc.method_handlers_generic_handler(described.full_name, methods)
        self._server = grpc.server(ThreadPoolExecutor(4), [handler])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def kill(self):
        self._server.stop(None).wait()


class ScriptedPipeline:
    """Has only Pipeline, and answers on its latest stream as the test tells it."""

    def __init__(self):
        self.commands = queue.SimpleQueue()
        self.frame_sizes = []
        self.headers = []
        methods = {"Pipeline": grpc.stream_stream_rpc_method_handler(self._handle)}
        handler = grpc.method_handlers_generic_handler("fourfold.v1.BatchService", methods)
        self._server = grpc.server(ThreadPoolExecutor(4), [handler])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def take(self, count):
        return [self.commands.get(timeout=PATIENCE) for _ in range(count)]

    def reply(self, command, reply):
        frame = v1.PipelineResponse(results=[v1.TaggedReply(tag=command.tag, reply=reply)])
        self._replies.put(frame.SerializeToString())

    def end(self):
        self._replies.put(None)

    def kill(self):
        self._server.stop(None).wait()

    def _handle(self, frames, context):
        self.headers.append(dict(context.invocation_metadata()))
        self._replies = replies = queue.SimpleQueue()
        context.add_callback(lambda: replies.put(None))
        context.send_initial_metadata(())
        threading.Thread(target=self._read, args=(frames,), daemon=True).start()
        return iter(replies.get, None)

    def _read(self, frames):
        with contextlib.suppress(grpc.RpcError):
            for frame in frames:
                self.frame_sizes.append(len(frame))
                for command in v1.PipelineRequest.FromString(frame).commands:
                    self.commands.put(command)


class Minority(grpc.GenericRpcHandler):
    """A node that has lost its cluster. It notes each call's method and `fourfold-read` header."""

    def __init__(self):
        self.calls = []
        self._server = grpc.server(ThreadPoolExecutor(4), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def service(self, call):
        header = dict(call.invocation_metadata).get("fourfold-read")
        method = call.method.rpartition("/")[2]
        # A client makes that one for itself, in the background.
        if method != "ListPartitions":
            self.calls.append((method, header))
        return grpc.unary_stream_rpc_method_handler(
            lambda _, context: refuse(context, grpc.StatusCode.UNAVAILABLE, "NO_QUORUM")
        )

    def kill(self):
        self._server.stop(None).wait()


def refuse(context, code, reason=None):
    if reason:
        status = status_pb2.Status(code=code.value[0])
        status.details.add().Pack(error_details_pb2.ErrorInfo(domain="fourfold", reason=reason))
        context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
    context.abort(code, "scripted")
