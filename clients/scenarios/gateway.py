"""A gRPC proxy, with which a scenario can delay a transaction or lose its reply."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc

TRANSACT = "/fourfold.v1.BatchService/Transact"
# Clients ping more often than gRPC's own server allows.
ANY_PINGS = [("grpc.http2.max_ping_strikes", 0)]


class Gateway(grpc.GenericRpcHandler):
    def __init__(self, server):
        # The bytes of each Transact, and the method of every call that has been answered.
        self.transactions = []
        self.answered = []
        # Scenarios replace these. `after` gets the call's context, with which it can abort.
        self.before = lambda: None
        self.after = lambda context: None
        self._channel = grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])
        self._server = grpc.server(ThreadPoolExecutor(16), [self], options=ANY_PINGS)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def close(self):
        self._server.stop(None)
        self._channel.close()

    def service(self, details):
        # On the wire, a unary reply is a stream of one.
        return grpc.unary_stream_rpc_method_handler(
            lambda request, context: self._forward(details.method, request, context)
        )

    def _forward(self, method, request, context):
        if method == TRANSACT:
            self.transactions.append(request)
            self.before()
        call = self._channel.unary_stream(method)(request)
        context.add_callback(call.cancel)
        replies = _replies(call)
        if method == TRANSACT:
            replies = list(replies)
            self.after(context)
        yield from replies
        self.answered.append(method.rpartition("/")[2])
        context.set_trailing_metadata(call.trailing_metadata())
        context.set_code(call.code())
        context.set_details(call.details())


def _replies(call):
    """A failure only ends them, since the call keeps its status."""
    with contextlib.suppress(grpc.RpcError):
        yield from call
