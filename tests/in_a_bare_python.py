"""Run with `python -S`: asks models in a process that has no Ray and no contraray."""

import json
import os
import sys
import threading
import traceback
from importlib.util import find_spec
from pathlib import Path

import mlflow.pyfunc
import requests
import torch  # noqa: F401  Every model needs it, so the children share one import.
import uvicorn
from mlflow.pyfunc import scoring_server


def answers(case):
    """Through the pyfunc, and through the application that `mlflow models serve` runs."""
    sys.path.append(case["packages"])
    assert not find_spec("ray") and not find_spec("contraray")
    model = mlflow.pyfunc.load_model(case["folder"])
    config = uvicorn.Config(scoring_server.init(model), port=0, log_level="error")
    listener = config.bind_socket()
    listener.listen()
    threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/invocations"
    found = {"pyfunc": [], "served": []}
    for items in case["requests"]:
        direct, served = model.predict(items), requests.post(url, json={"inputs": items}).json()
        assert "predictions" in served, served
        is_table = hasattr(direct, "columns")
        found["pyfunc"].append(list(direct.embedding) if is_table else direct.tolist())
        found["served"].append([x["embedding"] if is_table else x for x in served["predictions"]])
    return found


for file in map(Path, sys.argv[1:]):
    if os.fork() == 0:
        try:
            file.with_suffix(".out").write_text(json.dumps(answers(json.loads(file.read_text()))))
        except BaseException:
            file.with_suffix(".out").write_text(json.dumps({"error": traceback.format_exc()}))
        os._exit(0)
    os.wait()
