"""`hf_structured.serve`."""

import os
import re
import socket
import sys
from pathlib import Path

from ..messages import require_packages
from .recipes.settings import typed
from .saved_model import SavedModel, checked

TOKEN_VARIABLE = "HF_STRUCTURED_API_TOKEN"
_LOOPBACK = re.compile(r"localhost|::1|127(\.[0-9]{1,3}){3}")


def serve(
    model: str | Path, *, host: str = "127.0.0.1", port: int = 8000, no_auth: bool = False, **options: object
) -> None:
    """Answer HTTP requests with the model's pipeline until SIGTERM or Ctrl-C. `options` are defaults for each."""
    given, token = checked(options, without=("input", "gold", "list")), os.environ.get(TOKEN_VARIABLE)
    if not (token or no_auth or _LOOPBACK.fullmatch(host)):
        raise ValueError(f"Other machines may reach {host!r}. Set {TOKEN_VARIABLE} to a secret, or pass --no_auth.")
    if (port := typed("port", port, int)) not in range(2**16):
        raise ValueError(f"port must be from 0 to 65535, not {port}")
    require_packages("serve", "fastapi", "prometheus_client", "uvicorn")
    import uvicorn

    from ..serving.server import make_app

    saved = SavedModel(model, given)
    saved.predictor.check_options()
    family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    with socket.create_server((host, port), family=family) as listener:  # before the weights: the port may be taken
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or a body waits for its header's ACK
        app = make_app(saved.pipe, saved.predictor, token)
        print(f"Serving {model} at http://{shown}:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
        # The access log is off, since a URL may hold text.
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
