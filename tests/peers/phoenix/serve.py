"""`phoenix serve` without its gRPC port, which has no setting to keep it on loopback."""

from phoenix.server import app
from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main


def disabled(*args, **kwargs):
    return GrpcServer(*args, **kwargs | {"disabled": True})


app.GrpcServer = disabled
main()
